"""Says what is wrong with a maximum, in terms of the model's parameters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mnlfa_lang.compiler.likelihood import Likelihood
from mnlfa_lang.compiler.positive import pairwise_correlations
from mnlfa_lang.compiler.start import slot_units
from mnlfa_lang.errors import Diagnosis, listing
from mnlfa_lang.estimation.geometry import Geometry
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.ir.identification import KIND
from mnlfa_lang.ir.model import Slot

VANISHED = np.log(1e-5)  # a variance, relative to its variable's
PERFECT = 4.5  # Fisher's z of 0.9998
CERTAIN = 11.0  # a logit or log rate
ROWS_AT_ONCE = 4096


class Extremes:
    """The slots that reach an edge of their range in some row."""

    def __init__(self, likelihood: Likelihood, vector: np.ndarray, units: dict[str, float]) -> None:
        predictor, design = likelihood.coefficients.at(vector), likelihood.rows.design
        ranges = [
            (slots.min(axis=1), slots.max(axis=1))
            for start in range(0, design.shape[1], ROWS_AT_ONCE)
            for slots in [predictor(design[:, start : start + ROWS_AT_ONCE])]
        ]
        lowest, highest = np.min([low for low, _ in ranges], axis=0), np.max([high for _, high in ranges], axis=0)
        largest, scale = np.maximum(-lowest, highest), slot_units(likelihood, units)
        links = {item.name for item in likelihood.model.items if not item.traits.in_response_units}
        self.edges: dict[Slot, int] = {}
        self.infinite: set[str] = set()
        for slot, places in likelihood.layout.places.items():
            place = places[0][0]
            if slot in likelihood.parameters.logged:
                if lowest[place] < VANISHED + 2 * np.log(units[slot.target]) + 3 * (slot.kind == "extra"):
                    self.edges[slot] = place
            elif slot.kind == "covariance" and largest[place] > PERFECT:
                self.edges[slot] = place
            elif slot.target in links and largest[place] > CERTAIN * scale[place] * (
                0.4 if likelihood.model.options.link == "probit" else 1
            ):
                self.infinite.add(slot.target)


def split_flat(flat: np.ndarray, geometry: Geometry, extremes: Extremes) -> tuple[np.ndarray, np.ndarray]:
    """The flat directions that the data leave open, and those that only move a slot that is at its edge."""
    elsewhere = geometry.movement[~np.isin(geometry.slots, list(extremes.edges.values()))] @ flat
    sizes, mixing = np.linalg.eigh(elsewhere.T @ elsewhere)
    return flat @ mixing[:, sizes > 1e-4], flat @ mixing[:, sizes <= 1e-4]


def diagnose(
    solution: Solution, likelihood: Likelihood, extremes: Extremes, structural: list[Diagnosis], aliased: np.ndarray
) -> Iterator[Diagnosis]:
    rows = solution.model.parameters
    found = solution.estimate(solution.parameters.values)
    lost = [at for at, row in enumerate(rows) if np.isnan(found.est[at]) and row.free is not None]
    by_aliasing = replace(solution, flat=aliased).estimate(solution.parameters.values).est if lost else found.est
    collinear = [at for at in lost if np.isnan(by_aliasing[at]) and rows[at].slot]
    infinite = [
        at for at in lost if at not in collinear and rows[at].slot and rows[at].slot.target in extremes.infinite
    ]  # type: ignore[union-attr]
    others = [at for at in lost if at not in collinear and at not in infinite]

    def about(which: list[int], kind: str, cause: str, remedy: str, untrustworthy: bool = True) -> Diagnosis:
        names = tuple(rows[at].name for at in which)
        span = next((rows[at].span for at in sorted(which, key=lambda at: not rows[at].term) if rows[at].span), None)
        return Diagnosis(kind, cause.replace("{}", listing(names)), remedy, names, span, untrustworthy)

    yield from structural
    if collinear:
        cause = "the terms of {} are constant or collinear in these data"
        yield about(collinear, KIND, cause, "Remove a term that the others determine.")
    if infinite:
        cause = "no finite value of {} is best: the responses are predicted perfectly in some rows (separation)"
        yield about(infinite, KIND, cause, "Remove that effect or item, or merge rare categories or levels.")
    if others:
        remedy = "Fix or tie one of them, keep an anchor item for each covariate, or add indicators."
        yield about(
            others,
            KIND,
            "the data cannot determine {}",
            remedy + _unobserved(likelihood, [rows[at].slot for at in others]),
        )
    at_edge = [at for at, row in enumerate(rows) if row.free is not None and np.isnan(found.se[at]) and at not in lost]
    at_edge = at_edge if solution.root is not None else []
    if perfect := [
        at
        for at, row in enumerate(rows)
        if row.slot in extremes.edges and row.free is not None and row.slot.kind == "covariance"
    ]:  # type: ignore[union-attr]
        cause = "the correlation behind {} reaches 1 or -1, so tests and errors for it do not hold"
        yield about(perfect, "at a boundary", cause, "Merge the two variables, or simplify the model.", False)
    if vanished := [at for at in at_edge if at not in perfect]:
        cause = "the variance behind {} reaches 0 (a Heywood case), so it has no standard error"
        yield about(
            vanished, "at a boundary", cause, "Check the model and the data, or fix it at a small value.", False
        )
    yield from _improper(likelihood, solution.vector)


def _unobserved(likelihood: Likelihood, slots: list[Slot | None]) -> str:
    """Names an item that a whole group or level never answered, the usual cause in pooled studies."""
    sample = likelihood.sample
    targets = {slot.target for slot in slots if slot}
    for item, responses in zip(likelihood.model.items, sample.responses):
        for name, values in sample.covariates.values.items() if item.name in targets else ():
            levels, answered = np.unique(values), np.unique(values[~np.isnan(responses)])
            if len(answered) < len(levels) <= max(len(sample.covariates.levels[name]), 2):
                absent = np.setdiff1d(levels, answered)[0]
                level = sample.covariates.levels[name][int(absent)] if sample.covariates.levels[name] else f"{absent:g}"
                return f" {item.name} has no responses where {name} is {level}."
    return ""


def _improper(likelihood: Likelihood, vector: np.ndarray) -> Iterator[Diagnosis]:
    """Three or more correlations can each lie within 1 and still be impossible together."""
    if len(likelihood.structure.gaussian.correlations) < 2:
        return
    predictor, rows, count = likelihood.coefficients.at(vector), likelihood.rows, 0.0
    for start in range(0, len(rows.weights), ROWS_AT_ONCE):
        block = rows.take(slice(start, start + ROWS_AT_ONCE))
        correlations = np.nan_to_num(pairwise_correlations(likelihood.structure, predictor(block.design)))
        count += block.weights @ (np.linalg.eigvalsh(correlations.T)[:, 0] < -1e-7)
    if count:
        cause = (
            f"the implied correlation matrix is not positive definite in {count:.0f} of {likelihood.sample.n_obs} rows"
        )
        yield Diagnosis("improper", cause, "Add `@correlations positive`, or estimate or moderate fewer correlations.")
