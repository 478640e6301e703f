"""The outcome of DIF tests, in a few plain sentences."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from mnlfa_lang.analysis.dif.effect_sizes import INTERVALS, WHOLE_TEST
from mnlfa_lang.errors import listing
from mnlfa_lang.report.text import number, p_value

NEGLIGIBLE, SMALL = 0.1, 0.2  # d MACS of a total score, in SDs
MOST_NAMED = 4
SURENESS = {
    "auto": "The intervals are 95% ones, and allow for the choice of anchors.",
    "alignment": "The intervals are 95% ones, and take the alignment to be right.",
    "others": "The intervals are 95% ones, and take no item to have DIF.",
}


def verdict(
    items: pd.DataFrame,
    effects: pd.DataFrame,
    impact: pd.DataFrame,
    levels: pd.DataFrame,
    rivals: pd.DataFrame,
    declared: Sequence[str],
    settings: Mapping[str, Any],
) -> list[str]:
    if not items["p"].notna().any():
        return []
    found = [*_rivals(rivals), _biased(items, len(rivals) > 0, settings)]
    found += [f"The model also declares DIF in {listing(declared)}."] * bool(declared)
    if items["flagged"].any() or len(rivals) or declared:
        found += _consequence(effects)
    elif (most := _totals(effects)["d_macs_upper"].max()) >= 0:
        bound = max(math.ceil(20 * most), 1) / 20
        found.append(f"Unless most items share it, DIF is unlikely to shift a total score by over {bound:g} SDs.")
    found += _impact(impact, levels)
    sureness = SURENESS.get(settings["strategy"], "The intervals are 95% ones, and take the anchors to be right.")
    return found + [sureness] * bool(len(impact))


def declared_verdict(with_dif: Sequence[str], effects: pd.DataFrame | None, impact: pd.DataFrame) -> list[str]:
    """Of a model's own DIF, where no item was tested."""
    has = f"This model gives DIF to {listing(with_dif, 12)}" if with_dif else "This model gives no item any DIF"
    found = [f"{has}; the items were not tested for {'more' if with_dif else 'it'}."]
    found += [] if effects is None else _consequence(effects.assign(**dict.fromkeys(INTERVALS, math.nan)))
    named = [f"{name} = {_interval(row)}" for name, row in impact.iterrows()]
    return found + [f"If so, the impact is {listing(named, 2 * MOST_NAMED)}, with 95% intervals."] * bool(named)


def fit_verdict(indices: Mapping[str, float]) -> str:
    """By Maydeu-Olivares and Joe's (2014) bounds on the RMSEA and SRMSR."""
    if pd.isna(indices["p"]):
        return "The model has too few items for a test of its fit."
    rmsea, srmsr = indices["rmsea"], indices["srmsr"]
    grade = "closely" if rmsea <= 0.05 else "adequately" if rmsea <= 0.089 else "poorly"
    grade = "only in part" if srmsr > 0.05 and grade != "poorly" and indices["p"] < 0.05 else grade
    test = (
        f"a test of exact fit {'rejects' if indices['p'] < 0.05 else 'does not reject'} it (p {p_value(indices['p'])})"
    )
    return f"The model fits {grade}, with RMSEA {rmsea:.3f} and SRMSR {srmsr:.3f}; {test}."


def _span(est: float, lower: float, upper: float) -> str:
    est_text, low, high = (
        f"{each:z.2f}" if not (upper - lower < 0.05 or abs(est) > 1e4) else number(each) for each in (est, lower, upper)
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


def _biased(items: pd.DataFrame, disputed: bool, settings: Mapping[str, Any]) -> str:
    flagged, tested = items[items["flagged"]], int(items["p"].notna().sum())
    if flagged.empty and disputed:
        return "No item is flagged, as the answers differ on which ones have DIF."
    if flagged.empty:
        return f"None of the {tested} items tested shows DIF by {listing(settings['by'])}."
    groups = flagged.groupby("by", sort=False)["name"]
    named = "; ".join(listing(names, 12) + f" by {terms}" * bool(terms) for terms, names in groups)
    return f"{len(flagged)} of the {tested} items tested show{'s' * (len(flagged) == 1)} DIF: {named}."


def _totals(effects: pd.DataFrame) -> pd.DataFrame:
    """The factors' own stand for a whole test that nobody may add up."""
    kind = "factor" if (effects["kind"] == "factor").any() else "test"
    return effects[effects["kind"] == kind].dropna(subset="d_macs")


def _consequence(effects: pd.DataFrame) -> Iterator[str]:
    """Of the total that DIF moves most."""
    if not (totals := _totals(effects)).empty:
        row, most = totals.loc[totals["d_macs"].idxmax()], totals["d_macs_upper"].max()
        score = "the total score" if row["name"] == WHOLE_TEST else f"the total score on {row['name']}"
        size = "negligible" if row["d_macs"] < NEGLIGIBLE else "small" if row["d_macs"] < SMALL else "enough to matter"
        doubt = ", though a shift that matters cannot be ruled out" * bool(row["d_macs"] < SMALL <= most)
        doubt += ", though it could be negligible" * bool(row["d_macs_lower"] < NEGLIGIBLE < SMALL <= row["d_macs"])
        points = _span(row["signed"], row["signed_lower"], row["signed_upper"])
        sds = _span(row["d_macs"], row["d_macs_lower"], row["d_macs_upper"])
        yield f"DIF shifts {score}{' most' * (len(totals) > 1)} for {row['contrast']}, by {points} points on average."
        yield f"Its size is {sds} SDs, which is {size}{doubt}."


def _impact(impact: pd.DataFrame, levels: pd.DataFrame) -> Iterator[str]:
    means = impact[~impact["name"].str.startswith("var(") & ~impact["name"].isin(levels["name"])]
    if len(means):
        named = [f"{name} = {_interval(row)}" for name, row in means.iterrows()]
        yield f"With DIF allowed for, the impact is {listing(named, 2 * MOST_NAMED)}."
        if means["name"].str.contains("[:^]").any():
            yield "A term that is also in a product or power has that effect where the covariates are 0."
    if len(levels := levels.dropna()):
        low, high = (levels.loc[name] for name in (levels["est"].idxmin(), levels["est"].idxmax()))
        ends = f"from {_interval(low)} for {low['name']} to {_interval(high)} for {high['name']}"
        yield f"Against the average person, the levels' means run {ends}."
