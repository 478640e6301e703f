"""The overall test and the tests along a covariate, as text."""

import textwrap
from collections.abc import Mapping, Sequence

import pandas as pd

from mnlfa_lang.report.dif import ADJUSTMENTS
from mnlfa_lang.report.text import WIDTH, frame_text, headed, number, p_value

SHOWN = 5  # rows of each table of residuals


def overall_lines(indices: Mapping[str, float], adjusted: bool) -> list[str]:
    srmsr = f"SRMSR {number(indices['srmsr'], 1)}"
    if pd.isna(indices["p"]):
        return [f"the {indices['n_moments']} moments leave no degrees of freedom for a test", srmsr]
    p, method = p_value(indices["p"]), "adjusted for its mean and variance" if adjusted else "C2"
    rmsea, lower, upper = (number(indices[name], 1) for name in ("rmsea", "rmsea_lower", "rmsea_upper"))
    return [
        f"chi-square {indices['chisq']:.2f} on {indices['df']} df, p {p} ({method}; {indices['n_moments']} moments)",
        f"RMSEA {rmsea} (90% interval {lower} to {upper}), {srmsr}",
    ]


def worst_residuals(items: pd.DataFrame, pairs: pd.DataFrame, covariates: pd.DataFrame) -> dict[str, pd.DataFrame]:
    tables = {
        "The items that fit worst": items.dropna(subset="z"),
        "The pairs that fit worst, as correlations": pairs.dropna(subset="z").drop(columns=["item", "other"]),
        "The residuals that change most with a covariate": covariates.dropna(subset="z").drop(columns=["item", "term"]),
    }
    return {title: table[:SHOWN] for title, table in tables.items() if len(table)}


def overall_text(
    indices: Mapping[str, float], adjusted: bool, items: pd.DataFrame, pairs: pd.DataFrame, covariates: pd.DataFrame
) -> str:
    tables = (f"{title}\n{frame_text(table)}" for title, table in worst_residuals(items, pairs, covariates).items())
    return "\n\n".join([headed({"Overall fit": overall_lines(indices, adjusted)}), *tables])


def along_text(
    covariate: str, items: pd.DataFrame, aside: Sequence[str], adjust: str, alpha: float, n_obs: int, n_missing: int
) -> str:
    flagged = items["flagged"]
    head = {
        "DIF along": [f"{covariate}, in {n_obs} rows" + f" ({n_missing} more lack it)" * bool(n_missing)],
        "Tests": ["cumulative scores of intercept and loadings, for a change of any shape that the model lacks"],
        "Anchors": ["all the other items" + f", but for {' '.join(aside)}" * bool(aside)],
        "Flagged": [f"{' '.join(items['name'][flagged]) or 'none'} ({ADJUSTMENTS[adjust]} p < {alpha:g})"],
    }
    table = items[["name", "statistic", "p", "p_adjusted"]].assign(**{" ": flagged.map({True: "*", False: ""})})
    changes = [
        f"{name}: its {row['parameter']} is {row['side']} where {covariate} is {_span(row['from'], row['to'])}."
        for name, row in items[flagged].iterrows()
    ]
    notes = [f"{name}: no test, as {note}." for name, note in items["note"].items() if note]
    closing = "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="  ") for line in [*changes, *notes])
    return "\n\n".join(part for part in (headed(head), frame_text(table), closing) if part)


def _span(*ends: float | str) -> str:
    return " to ".join(dict.fromkeys(end if isinstance(end, str) else f"{end:.4g}" for end in ends))
