"""The outcome of DIF tests, in a few plain sentences."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from mnlfa_lang.analysis.dif.effect_sizes import WHOLE_TEST
from mnlfa_lang.errors import listing
from mnlfa_lang.report.text import number

NEGLIGIBLE, SMALL = 0.1, 0.2  # d MACS of a total score, in SDs
MOST_NAMED = 4
SURENESS = {
    "auto": "The intervals are 95% ones, and allow for the choice of anchors.",
    "alignment": "The intervals are 95% ones, and take the alignment to be right.",
    "others": "The intervals are 95% ones, and take no item to have DIF.",
}


def verdict(
    items: pd.DataFrame,
    contrasts: pd.DataFrame,
    effects: pd.DataFrame,
    impact: pd.DataFrame,
    levels: pd.DataFrame,
    rivals: pd.DataFrame,
    settings: Mapping[str, Any],
) -> list[str]:
    if not items["p"].notna().any():
        return []
    found = [*_rivals(rivals), _biased(items, contrasts, settings), *_consequence(effects), *_impact(impact, levels)]
    sureness = SURENESS.get(settings["strategy"], "The intervals are 95% ones, and take the anchors to be right.")
    return found + [sureness] * bool(len(impact))


def _span(est: float, lower: float, upper: float) -> str:
    est_text, low, high = (
        f"{each:z.2f}" if 0.05 < upper - lower < 1e4 else number(each) for each in (est, lower, upper)
    )
    return est_text if pd.isna(lower) else f"{est_text} ({low} to {high})"


def _interval(row: "pd.Series[Any]") -> str:
    return _span(row["est"], row["lower"], row["upper"])


def _rivals(rivals: pd.DataFrame) -> Iterator[str]:
    names = list(rivals["name"].unique())
    for name in names[:MOST_NAMED]:
        answers = (
            f"{_interval(row)} with {listing(row['anchors'].split()) or 'no clear set'} ({row['probability']:.0%})"
            for _, row in rivals[rivals["name"] == name].iterrows()
        )
        yield f"Rival sets of anchors fit about equally and disagree: {name} is {', or '.join(answers)}."
    if names:
        more = f"The same goes for {listing(names[MOST_NAMED:])}. " * (len(names) > MOST_NAMED)
        yield f"{more}Only the items' content can decide between them."


def _biased(items: pd.DataFrame, contrasts: pd.DataFrame, settings: Mapping[str, Any]) -> str:
    flagged, tested = items[items["flagged"]], int(items["p"].notna().sum())
    if flagged.empty:
        return f"None of the {tested} items tested shows DIF by {' or '.join(settings['by'])}."
    groups = flagged.groupby("by", sort=False)["name"]
    named = "; ".join(listing(names, 12) + f" by {by}" * bool(by) for by, names in groups)
    return f"{len(flagged)} of the {tested} items tested show{'s' * (len(flagged) == 1)} DIF: {named}."


def _consequence(effects: pd.DataFrame) -> Iterator[str]:
    """Of the total that DIF moves most. The factors' own stand for a whole test that nobody may add up."""
    totals = effects[effects["kind"] == ("factor" if (effects["kind"] == "factor").any() else "test")]
    if not (totals := totals.dropna(subset="d_macs")).empty:
        row, most = totals.loc[totals["d_macs"].idxmax()], totals["d_macs_upper"].max()
        score = "the total score" if row["name"] == WHOLE_TEST else f"the total score on {row['name']}"
        size = "negligible" if row["d_macs"] < NEGLIGIBLE else "small" if row["d_macs"] < SMALL else "enough to matter"
        doubt = ", though a shift that matters cannot be ruled out" * bool(row["d_macs"] < SMALL <= most)
        where = f", at most (for {row['contrast']})" * (len(totals) > 1)
        sds = _span(row["d_macs"], row["d_macs_lower"], row["d_macs_upper"])
        yield f"DIF shifts {score} by {sds} SDs{where}, which is {size}{doubt}."


def _impact(impact: pd.DataFrame, levels: pd.DataFrame) -> Iterator[str]:
    means = impact[~impact["name"].str.startswith("var(") & ~impact["name"].isin(levels["name"])]
    if len(means):
        named = [f"{name} is {_interval(row)}" for name, row in means.iterrows()]
        yield f"With DIF allowed for, the effect on the factor's mean {listing(named, 2 * MOST_NAMED)}."
    if len(levels := levels.dropna()):
        low, high = (levels.loc[name] for name in (levels["est"].idxmin(), levels["est"].idxmax()))
        ends = f"from {_interval(low)} for {low['name']} to {_interval(high)} for {high['name']}"
        yield f"Against the average person, the levels' means run {ends}."
