"""Results as tables: in a notebook, and as CSV, Markdown and LaTeX. Users' text stays text in all of them."""

import html
import io
import os
import re

import pandas as pd

from mnlfa_lang.errors import OptionError, suggest
from mnlfa_lang.output import write_text
from mnlfa_lang.report.export import write_csv
from mnlfa_lang.report.text import cells

MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|~^$&#!]")
LATEX_SPECIALS = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}",
}  # fmt: skip


def _is_text(frame: pd.DataFrame) -> list[bool]:
    return [dtype.kind not in "fiu" for dtype in frame.dtypes]


def html_table(frame: pd.DataFrame, caption: str = "") -> str:
    def row(tag: str, texts: list[str]) -> str:
        sides = ("left" if is_text else "right" for is_text in _is_text(frame))
        parts = (f'<{tag} style="text-align:{side}">{html.escape(text)}</{tag}>' for side, text in zip(sides, texts))
        return f"<tr>{''.join(parts)}</tr>"

    header, *body = cells(frame)
    title = f'<caption style="caption-side:top;text-align:left">{html.escape(caption)}</caption>' * bool(caption)
    rows = "\n".join(row("td", texts) for texts in body)
    # The classes keep a notebook from reading dollar signs as mathematics.
    start = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{start}{title}\n<thead>{row('th', header)}</thead>\n<tbody>\n{rows}\n</tbody></table>"


def markdown_table(frame: pd.DataFrame) -> str:
    header, *body = ([MARKDOWN_SPECIALS.sub(r"\\\g<0>", text) for text in row] for row in cells(frame))
    rule = ["---" if is_text else "--:" for is_text in _is_text(frame)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *body])


def latex_table(frame: pd.DataFrame) -> str:
    """It needs the package booktabs."""
    specials = str.maketrans(LATEX_SPECIALS)
    header, *body = (" & ".join(text.translate(specials) for text in row) + r" \\" for row in cells(frame))
    start = r"\begin{tabular}{" + "".join("l" if is_text else "r" for is_text in _is_text(frame)) + "}"
    return "\n".join([start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def csv_table(frame: pd.DataFrame) -> str:
    write_csv(frame, text := io.StringIO())
    return text.getvalue()


FORMATS = {"csv": csv_table, "markdown": markdown_table, "latex": latex_table}


class Tabular:
    """A result with titled tables. An export returns the first or the named one, and writes it if given a path."""

    def tables(self) -> dict[str, pd.DataFrame]:
        """The result's tables, by title.

        Returns
        -------
        dict of str to pandas.DataFrame
        """
        raise NotImplementedError

    def to_csv(self, path: str | os.PathLike[str] | None = None, table: str | None = None) -> str:
        """One table as CSV.

        Parameters
        ----------
        path
            A file to write it to as well.
        table
            A title in `tables()`; by default the first.

        Returns
        -------
        str
        """
        return self._export("csv", path, table)

    def to_markdown(self, path: str | os.PathLike[str] | None = None, table: str | None = None) -> str:
        """One table as Markdown.

        Parameters
        ----------
        path
            A file to write it to as well.
        table
            A title in `tables()`; by default the first.

        Returns
        -------
        str
        """
        return self._export("markdown", path, table)

    def to_latex(self, path: str | os.PathLike[str] | None = None, table: str | None = None) -> str:
        """One table as LaTeX, for the package booktabs.

        Parameters
        ----------
        path
            A file to write it to as well.
        table
            A title in `tables()`; by default the first.

        Returns
        -------
        str
        """
        return self._export("latex", path, table)

    def _export(self, format: str, path: str | os.PathLike[str] | None, table: str | None) -> str:
        tables = self.tables()
        if table is not None and table not in tables:
            raise OptionError(f"there is no table {table}", suggest(str(table), tables, "tables"))
        text = FORMATS[format](tables[table] if table else next(iter(tables.values())))
        if path is not None:
            write_text(path, text, getattr(self, "_inputs", ()))
        return text

    def _repr_html_(self) -> str:
        problems = [f"<p><b>{html.escape(each.render())}</b></p>" for each in getattr(self, "diagnoses", ())]
        return "\n".join([*problems, *(html_table(frame, title) for title, frame in self.tables().items())])

    def __repr__(self) -> str:
        return str(self)
