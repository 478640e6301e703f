"""One self-contained HTML page. The template escapes every text; only tables and highlighted code come as markup."""

import base64
import io
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2
import pandas as pd
import pygments
from markupsafe import Markup
from matplotlib.figure import Figure
from pygments.formatters import HtmlFormatter

from mnlfa_lang.about import __version__
from mnlfa_lang.errors import Diagnosis
from mnlfa_lang.report.tabular import html_table
from mnlfa_lang.syntax.highlighting import MnlLexer


class Block(NamedTuple):
    """A paragraph, a table, a figure or model text. One that is `folded` shows only its caption until it is opened."""

    caption: str
    table: pd.DataFrame | None = None
    figure: Figure | None = None
    code: str | None = None
    folded: bool = False


def render_page(
    title: str,
    verdict: Sequence[str],
    overview: Mapping[str, Sequence[str]],
    diagnoses: Sequence[Diagnosis],
    sections: Mapping[str, Sequence[Block]],
) -> str:
    formatter = HtmlFormatter(cssclass="code")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "table": lambda frame: Markup(html_table(frame)),
        "highlighted": lambda text: Markup(pygments.highlight(text, MnlLexer(), formatter)),
        "image": _data_address,
    }
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(
        title=title,
        verdict=verdict,
        version=__version__,
        overview={name: lines for name, lines in overview.items() if any(lines)},
        diagnoses=diagnoses,
        sections={name: blocks for name, blocks in sections.items() if blocks},
        code_style=Markup(formatter.get_style_defs(".code")),
    )


def _data_address(figure: Figure) -> str:
    if engine := figure.get_layout_engine():  # left to savefig, it would draw everything twice
        engine.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
