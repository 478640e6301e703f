"""Says what is wrong with a maximum, in terms of the model's parameters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mnlfa_lang.compiler.tuning import Difficulty
from mnlfa_lang.engine.kernels.positive import pairwise_correlations
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.quadrature.difficulty import discriminations
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, listing
from mnlfa_lang.estimation.diagnostics import degeneracy
from mnlfa_lang.estimation.diagnostics.weak_factors import inseparable_factors, weak_factors
from mnlfa_lang.estimation.geometry import Geometry
from mnlfa_lang.estimation.nested.scale import losing_their_scale
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.estimation.tuning import Edges
from mnlfa_lang.ir.model import Parameter, Slot
from mnlfa_lang.ir.priors.classes import offer_prior
from mnlfa_lang.ir.validation import categorical_covariances

ROWS_AT_ONCE = 4096


class Extremes:
    """The slots that reach an edge of their range in some row."""

    def __init__(self, likelihood: Likelihood, vector: np.ndarray, units: dict[str, float]) -> None:
        predictor, design = likelihood.coefficients.at(vector), likelihood.rows.design
        lowest, highest = np.full((2, likelihood.structure.n_slots), [[np.inf], [-np.inf]])
        for start in range(0, design.shape[1], ROWS_AT_ONCE):
            slots = predictor(design[:, start : start + ROWS_AT_ONCE])
            lowest, highest = np.minimum(lowest, slots.min(axis=1)), np.maximum(highest, slots.max(axis=1))
        certain = Edges.certain[likelihood.model.options.link]
        largest = np.maximum(-lowest, highest)
        links = {item.name for item in likelihood.model.items if not item.traits.in_response_units}
        self.units, self.edges = units, dict[Slot, int]()
        sizes = {slot: size for slot, size in discriminations(likelihood, vector).items() if slot.target in links}
        moderated = {slot for slot, at in likelihood.layout.places.items() if lowest[at[0][0]] < highest[at[0][0]]}
        # A baseline's error says little of the steepest row, so a moderated item has to be far steeper.
        plain = {slot for slot in sizes if not moderated & {slot, Slot("variance", slot.sources[0])}}
        self.steep = {
            slot for slot in sizes if sizes[slot] > (Difficulty.steep if slot in plain else Difficulty.runaway)
        }
        self.infinite = {slot.target for slot, size in sizes.items() if size > Edges.certain["logit"]}
        for slot, places in likelihood.layout.places.items():
            place = places[0][0]
            if slot in likelihood.parameters.logged:
                is_variance = slot.kind == "variance"
                floor = Edges.log_variance + 2 * np.log(units[slot.target]) if is_variance else Edges.log_extra
                if lowest[place] < floor:
                    self.edges[slot] = place
            elif slot.kind == "covariance" and largest[place] > Edges.fisher_z:
                self.edges[slot] = place
            elif slot.target in links and slot.kind in ("intercept", "extra") and largest[place] > certain:
                self.infinite.add(slot.target)


def split_flat(flat: np.ndarray, geometry: Geometry, extremes: Extremes) -> tuple[np.ndarray, np.ndarray]:
    """The flat directions that the data leave open, and those that only move a slot that is at its edge."""
    elsewhere = geometry.movement[~np.isin(geometry.slots, list(extremes.edges.values()))] @ flat
    sizes, mixing = np.linalg.eigh(elsewhere.T @ elsewhere)
    return flat @ mixing[:, sizes > 1e-4], flat @ mixing[:, sizes <= 1e-4]


def diagnose(
    solution: Solution, likelihood: Likelihood, extremes: Extremes, structural: list[Diagnosis], aliased: np.ndarray
) -> Iterator[Diagnosis]:
    yield from structural
    if unbounded := _unbounded(solution, likelihood, extremes) or _without_scale(solution, likelihood):
        yield from unbounded
        return
    yield from _beyond_range(solution, extremes)
    if solution.flat.size:
        yield from _undetermined(solution, likelihood, extremes, aliased)
    if extremes.edges:
        yield from _at_edges(solution, extremes)
    yield from inseparable_factors(solution, weak_factors(likelihood, solution.vector, extremes.units))
    yield from _without_residual(solution, extremes)
    yield from _empty_cells(solution, likelihood, extremes)
    yield from _improper(likelihood, solution)


def _about(rows: list[Parameter], kind: str, cause: str, remedy: str, untrustworthy: bool = True) -> list[Diagnosis]:
    """`cause` has {} where the rows' names go. It points at an effect, which is what the user is likeliest to drop."""
    names = tuple(row.name for row in rows)
    span = next((row.span for row in sorted(rows, key=lambda row: not row.term) if row.span), None)
    return [Diagnosis(kind, cause.replace("{}", listing(names)), remedy, names, span, untrustworthy)] * bool(rows)


def _lacking(solution: Solution, what: str) -> list[Parameter]:
    values = getattr(solution.estimate(solution.parameters.values), what)
    return [row for row, value in zip(solution.model.parameters, values) if row.free is not None and np.isnan(value)]


def _undetermined(
    solution: Solution, likelihood: Likelihood, extremes: Extremes, aliased: np.ndarray
) -> Iterator[Diagnosis]:
    collinear = [row for row in _lacking(replace(solution, flat=aliased), "est") if row.slot]
    lost = [row for row in _lacking(solution, "est") if row not in collinear]
    dependent = degeneracy.with_dependent_terms(likelihood, lost)
    infinite = [row for row in lost if row.slot and row.slot.target in extremes.infinite and row not in dependent]
    others = [row for row in lost if row not in infinite and row not in dependent]
    cause, kind = "the terms of {} are constant or collinear in these data", DiagnosisKind.NOT_IDENTIFIED
    yield from _about([*dependent, *collinear], kind, cause, "Remove a term that the others determine.")
    cause = "no finite value of {} is best: the responses are predicted perfectly in some rows (separation)"
    remedy = "Remove that effect or item, or merge rare categories or levels." + offer_prior(solution.model, infinite)
    yield from _about(infinite, kind, cause, remedy + _first(degeneracy.invariable(likelihood, _targets(infinite))))
    remedy = "Fix or tie one of them, keep an anchor item for each covariate, or add indicators."
    if _all_of_random_effects(solution, others, with_targets=True):
        remedy = "Keep fewer random effects than a unit has occasions, centre their terms, or part them with `||`."
    remedy += _first(degeneracy.unanswered(likelihood, _targets(others)))
    remedy = "They depend on those terms." if dependent else remedy
    yield from _about(others, kind, "the data cannot determine {}", remedy)


def _all_of_random_effects(solution: Solution, rows: list[Parameter], with_targets: bool = False) -> bool:
    """Whether they are all their variances and covariances, or also those of the variables that have them."""
    links = [link for link in solution.model.links if link.sources[0].startswith("random(")]
    names = {name for link in links for name in (link.variables if with_targets else link.sources)}
    return all(
        row.slot and row.slot.kind in ("variance", "covariance") and names.issuperset(row.slot.variables)
        for row in rows
    )


def _targets(rows: list[Parameter]) -> set[str]:
    return {row.slot.target for row in rows if row.slot}


def _first(findings: Iterator[str]) -> str:
    return next((f" {finding}." for finding in findings), "")


def _unbounded(solution: Solution, likelihood: Likelihood, extremes: Extremes) -> list[Diagnosis]:
    """A continuous item that can be predicted exactly has a density without limit."""
    vanished = [row for row in solution.model.parameters if row.slot in extremes.edges and row.free is not None]
    vanished = [row for row in vanished if row.slot and row.slot.kind == "variance" and not row.term]
    if solution.converged or not (finding := next(degeneracy.invariable(likelihood, _targets(vanished)), "")):
        return []
    cause = f"{finding}, so the likelihood grows without limit as a variance goes to 0"
    remedy = "Remove the item, or make it missing where it is constant."
    return [Diagnosis(DiagnosisKind.NO_MAXIMUM, cause, remedy, tuple(row.name for row in vanished))]


def _without_scale(solution: Solution, likelihood: Likelihood) -> list[Diagnosis]:
    in_doubt = np.isfinite(solution.loglik) and (solution.flat.size or not solution.converged)
    if not (names := losing_their_scale(likelihood, solution.vector) if in_doubt else []):
        return []
    cause = f"next to none of the variance of {listing(names)} is within units, so fixing that part sets no scale"
    return [Diagnosis(DiagnosisKind.NO_MAXIMUM, cause, "Fix a loading instead, as the model does without `@std_lv`.")]


def _at_edges(solution: Solution, extremes: Extremes) -> Iterator[Diagnosis]:
    free = [row for row in solution.model.parameters if row.free is not None]
    perfect = [row for row in free if row.slot in extremes.edges and row.slot and row.slot.kind == "covariance"]
    cause = "the correlation behind {} reaches 1 or -1, so tests and errors for it do not hold"
    remedy = "Merge the two variables, or simplify the model."
    if _all_of_random_effects(solution, perfect):
        remedy = "Drop one of these random effects, or fix their covariance at 0, as `||` does."
    remedy += offer_prior(solution.model, perfect)
    yield from _about(perfect, DiagnosisKind.AT_A_BOUNDARY, cause, remedy, False)
    if solution.root is not None:
        known = [*perfect, *_lacking(solution, "est")]
        vanished = [row for row in _lacking(solution, "se") if row not in known]
        variances = [row for row in vanished if row.slot in extremes.edges]
        cause = "the variance behind {} reaches 0 (a Heywood case), so it has no standard error"
        remedy = "Check the model and the data, or fix it at 0." + offer_prior(solution.model, variances)
        yield from _about(vanished, DiagnosisKind.AT_A_BOUNDARY, cause, remedy, False)


def _without_residual(solution: Solution, extremes: Extremes) -> list[Diagnosis]:
    """A categorical Heywood case. A loading's z is also that of its inverse; a marker's is twice its variance's."""
    if not extremes.steep or solution.root is None:
        return []
    found, parameters, rows = solution.estimate(solution.parameters.values), solution.parameters, []
    for (slot, group), at in parameters.baselines.items():
        if slot in extremes.steep and not (row := parameters.rows[at]).prior:
            at, z = (
                (at, 2) if row.free is not None else (parameters.baselines[Slot("variance", slot.sources[0]), group], 1)
            )
            rows += [row] * bool(abs(found.est[at]) < z * found.se[at])
    cause = "the data cannot tell {} from infinity, where the item has no residual (a Heywood case)"
    remedy = "The errors of that item's parameters do not hold. Tie or bound the loading."
    return _about(rows, DiagnosisKind.STEEP_ITEM, cause, remedy + offer_prior(solution.model, rows), False)


def _empty_cells(solution: Solution, likelihood: Likelihood, extremes: Extremes) -> list[Diagnosis]:
    """Two categorical items' likelihood is then flat long before their correlation reaches its maximum at 1."""
    categorical = {item.name for item in solution.model.items if item.traits.cumulative}
    slots = [slot for slot in categorical_covariances(solution.model) if categorical >= set(slot.variables)]
    values = solution.parameters.values(solution.vector) if slots else []
    rows = [
        row
        for row, value in zip(solution.model.parameters, values)
        if row.slot in slots and row.slot not in extremes.edges and row.free is not None and not row.term
        if not row.prior and abs(value) > Edges.high_correlation and degeneracy.never_disagree(likelihood, row)
    ]
    cause = "empty cells in the items' table drive {} towards 1 or -1, so its value, tests and errors do not hold"
    remedy = "Merge the two items, or drop one." + offer_prior(solution.model, rows)
    return _about(rows, DiagnosisKind.AT_A_BOUNDARY, cause, remedy, False)


def _beyond_range(solution: Solution, extremes: Extremes) -> Iterator[Diagnosis]:
    parameters = solution.parameters
    far = parameters.first_rows[parameters.is_log & (np.abs(solution.vector) > Edges.log_range)]
    rows = [parameters.rows[at] for at in far if parameters.rows[at].slot not in extremes.edges]
    cause = "the value of {} at the baseline, where every term is 0, is too extreme to report"
    remedy = "Effects on its logarithm are right. Centre the covariates, as in center(age)."
    yield from _about(rows, DiagnosisKind.FAR_BASELINE, cause, remedy, False)


def _improper(likelihood: Likelihood, solution: Solution) -> Iterator[Diagnosis]:
    """Three or more correlations can each lie within 1 and still be impossible together."""
    if len(likelihood.structure.gaussian.correlations) < 2:
        return
    # An integral has no value beyond a singular matrix, so its search ends just short of one.
    stopped = not solution.converged and len(likelihood.layout.integrated) > 2 and not likelihood.structure.positive
    predictor, rows, count = likelihood.coefficients.at(solution.vector), likelihood.rows, 0.0
    for start in range(0, len(rows.weights), ROWS_AT_ONCE):
        block = rows.take(slice(start, start + ROWS_AT_ONCE))
        correlations = np.nan_to_num(pairwise_correlations(likelihood.structure, predictor(block.design)))
        least = np.linalg.eigvalsh(correlations.T)[:, 0]
        count += block.weights @ (least < (Difficulty.singular if stopped else -1e-7))
    if count:
        cause = f"the implied correlation matrix is not positive definite in {count:.0f} of {likelihood.n_obs} rows"
        remedy = "Add `@correlations positive`, or estimate or moderate fewer correlations."
        yield Diagnosis(DiagnosisKind.IMPROPER, cause, remedy)
