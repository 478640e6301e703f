"""Classification accuracy as text."""

import textwrap
from collections.abc import Mapping

import pandas as pd

from mnlfa_lang.ir.table import aligned
from mnlfa_lang.report.text import WIDTH, number

ON_A_SCALE = {"sd", "cut"}  # these can be small in earnest; the rest are shown to three decimals


def classification_text(
    tables: Mapping[str, pd.DataFrame], covariate: str | None, reference: str, discrete: bool, trustworthy: bool
) -> str:
    heading = "Classification accuracy" + (f" by {covariate} (reference: {reference})" if covariate else "")
    notes = ["Selected: the items' weighted sum reaches the cut. Qualified: the factors' is above the latent cut."]
    if discrete:
        notes.append("Scores are discrete and ties stay together, so Cuts gives the proportion actually selected.")
    if covariate:
        notes.append(
            f"Under invariance, item parameters are averaged over {covariate}. A difference is fitted less invariant."
        )
    if not trustworthy:
        notes.append("The fit is NOT TRUSTWORTHY, so neither are these results.")
    parts = []
    for title, table in tables.items():
        as_text = _item_weights if title == "Item weights" else _intervals if "lower" in table else _table
        parts.append(f"{title}\n{as_text(table)}")
    return "\n\n".join(["\n".join([heading, *notes]), *parts])


def _item_weights(table: pd.DataFrame) -> str:
    lines = [f"{weight:g}: {', '.join(names)}" for weight, names in table.groupby("weight", sort=False)["name"]]
    return "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="    ") for line in lines)


def _intervals(table: pd.DataFrame) -> str:
    """A line for each group, as in the tables of estimates."""
    indices = list(dict.fromkeys(table["index"]))
    rows = [["model", "name", *indices]]
    for keys, group in table.groupby(["model", "name"], sort=False):
        spans = zip(group["index"], group["lower"], group["upper"])
        cells = {index: f"[{number(low, 1)}, {number(high, 1)}]" for index, low, high in spans}
        rows.append([*keys, *(cells.get(index, "") for index in indices)])
    return "\n".join(aligned(rows, 2))


def _table(table: pd.DataFrame) -> str:
    def cell(column: str, value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        if column == "weight":
            return f"{value:g}"
        return number(value, 0.0 if column in ON_A_SCALE else 1.0)

    rows = [[cell(column, value) for column, value in record.items()] for record in table.to_dict("records")]
    return "\n".join(aligned([list(table.columns), *rows], sum(kind.kind != "f" for kind in table.dtypes)))
