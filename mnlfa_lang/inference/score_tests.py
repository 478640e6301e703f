"""Score tests (modification indices) for what a model fixes, ties or leaves out."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
from msgspec.structs import replace

from mnlfa_lang.data.missing.relevance import Relevance
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.engine.factory import likelihood_of
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.quadrature.accuracy import refine
from mnlfa_lang.engine.quadrature.plans import with_first_nodes
from mnlfa_lang.errors import DataError, ModelError, listing
from mnlfa_lang.estimation.covariance import score_covariance
from mnlfa_lang.estimation.optimizers.constrained import slopes
from mnlfa_lang.estimation.problem import is_linear
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.inference.indices import conditions_on_items
from mnlfa_lang.inference.nesting import row_key
from mnlfa_lang.inference.statistics import design_p, efficient_directions
from mnlfa_lang.ir.expression import leaves
from mnlfa_lang.ir.model import Model, Parameter, Slot, Term
from mnlfa_lang.ir.priors.assignment import refuse_priors

MAX_ITEMS_FOR_PAIRS = 40  # the kernel grows with the fourth power of the items once they all covary


def usual_additions(likelihood: Likelihood) -> Model:
    """The model with DIF on each of its terms and, where it has a closed form, every cross-loading and covariance."""
    model = likelihood.model
    present = {row_key(row) for row in model.parameters}
    rows = [
        Parameter(slot.parameter_name(term) + ("" if group is None else f"[{group}]"), slot, term, group, value=0.0)
        for slot, term in _candidates(likelihood)
        for group in model.groups
    ]
    return replace(model, parameters=(*model.parameters, *(row for row in rows if row_key(row) not in present)))


def _candidates(likelihood: Likelihood) -> Iterator[tuple[Slot, str]]:
    model = likelihood.model
    items = [item.name for item in model.items]
    items, factors = ([name for name in names if name not in model.shared] for names in (items, model.constructs))
    loadings = [slot for slot in model.slots if slot.kind == "loading" and slot.target in items]
    loadings = [slot for slot in loadings if slot not in model.links]
    moderated = [Slot("intercept", name) for name in items]
    if not likelihood.sample.from_moments:  # covariances say nothing of how a loading varies
        moderated += loadings
    if not conditions_on_items(model):
        yield from (
            (slot, term.name) for term in model.terms for slot in moderated if _is_known(likelihood, slot, term)
        )
    if likelihood.structure.closed_form:
        indicators = dict.fromkeys(slot.target for slot in loadings)
        yield from ((Slot("loading", name, (factor,)), "") for factor in factors for name in indicators)
        if model.options.correlations == "pairwise" and len(items) <= MAX_ITEMS_FOR_PAIRS:
            pairs = (*itertools.combinations(items, 2), *itertools.combinations(factors, 2))
            yield from ((Slot("covariance", first, (second,)), "") for first, second in pairs)


def _is_known(likelihood: Likelihood, slot: Slot, term: Term) -> bool:
    """Whether everyone whom an item's slot bears on has the term's covariates, or else has them modelled."""
    sample = likelihood.sample
    gaps = [
        sample.filled[name]
        for name in {leaf.name for leaf in leaves(term.expression)} & {*sample.filled} - {*sample.modelled}
    ]
    if not gaps:
        return True
    answered = {name: ~np.isnan(each) for name, each in sample.by_item(likelihood.model).items()}
    return not np.any(gaps & Relevance(likelihood.model, answered.__getitem__, len(sample.weights)).of_slot(slot))


def score_tests(fitted: Fitted, larger: Model, sample: Sample, only_new: bool) -> pd.DataFrame:
    """Each row of `larger` that the fit holds in place, freed alone. The rows that the fit lacks are at 0."""
    solution = fitted.solution
    refuse_priors(solution.model, "score tests")
    solution.refuse_two_step("`score_tests`")
    if fitted.plain_root is None or not solution.trustworthy:
        raise ModelError("score tests need an identified, converged fit", "Mend the model first.")
    origins = _origins(solution.model, larger)
    values, tangent = slopes(solution.parameters.values, solution.vector, fitted.plain_root)
    values, tangent = np.append(values, 0.0)[origins], np.pad(tangent, ((0, 1), (0, 0)))[origins]
    held = _held(solution.model, larger, origins, only_new)
    if only_new and not held.any():
        raise ModelError("the additions hold no new parameter", "Add a statement such as `y ~ x` or `y1 ~~ y2`.")

    opened = likelihood_of(_opened(fitted, larger, values, origins), sample)
    if sample.from_moments and not (is_linear(opened) and all(term.expression.op == "data" for term in larger.terms)):
        raise DataError("these additions need raw data, not summary statistics", "Fit the raw data.")
    free = np.flatnonzero([row.free is not None for row in opened.model.parameters])
    score, information, variance = _efficient_scores(opened, values, free, tangent[free])
    tested = held[free] & ~np.isnan(information)
    names = [larger.parameters[at].name for at in free[tested]]
    chisq = score[tested] ** 2 / variance[tested]
    columns = {
        "name": names,
        "chisq": chisq,
        "df": 1,
        "p": [design_p(value, 1, solution.design_df) for value in chisq],
        "epc": score[tested] / information[tested],
    }
    return pd.DataFrame(columns, index=names).sort_values("chisq", ascending=False)


def _origins(model: Model, larger: Model) -> np.ndarray:
    """For each row of the larger model, its position in the fitted one, or -1."""
    keys = [row_key(row) for row in larger.parameters]
    kept = set(keys)
    if lost := [row.name for row in model.parameters if row_key(row) not in kept and row.value != 0]:
        remedy = "Fit the larger model and use `compare`."
        raise ModelError(f"the additions remove {listing(lost)} from the model's defaults", remedy)
    positions = {row_key(row): at for at, row in enumerate(model.parameters)}
    return np.array([positions.get(key, -1) for key in keys])


def _held(model: Model, larger: Model, origins: np.ndarray, only_new: bool) -> np.ndarray:
    """Which rows of the larger model are to be tested."""
    uses = Counter(row.free for row in model.parameters)

    def is_held(before: Parameter, after: Parameter) -> bool:
        if only_new:
            return before.free is None and after.free is not None
        return before.free is None or uses[before.free] > 1

    return np.array([at < 0 or is_held(model.parameters[at], row) for at, row in zip(origins, larger.parameters)])


def _opened(fitted: Fitted, larger: Model, values: np.ndarray, origins: np.ndarray) -> Model:
    """The larger model with every row free of ties, bounds and constraints, but for those that cannot move."""
    vanished = set()
    for row, value in zip(larger.parameters, values):
        is_variance = row.slot and row.slot.kind == "variance" and not row.term
        if row.slot and is_variance and value < 1e-6 * fitted.units.get(row.slot.target, 1) ** 2:
            vanished.add((row.slot.target, row.group))

    def stays(row: Parameter, origin: int) -> bool:
        if not row.slot:
            return False
        if row.slot in larger.links:
            return True
        if row.slot.kind in ("variance", "covariance") and vanished & {(v, row.group) for v in row.slot.variables}:
            return True
        # Freeing a factor's zero loadings or covariances would deepen the integral.
        zero_link = origin >= 0 and row.value == 0 and not row.term and bool(row.slot.sources)
        return zero_link and not fitted.likelihood.structure.closed_form

    rows, numbers = [], itertools.count()
    for row, value, origin in zip(larger.parameters, values, origins):
        if row.formula:
            rows.append(row)
        elif stays(row, origin):
            rows.append(replace(row, free=None, value=float(value)))
        else:
            rows.append(replace(row, free=next(numbers), value=None, lower=None, upper=None))
    return replace(larger, parameters=tuple(rows), constraints=())


def _efficient_scores(
    opened: Likelihood, values: np.ndarray, free: np.ndarray, tangent: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each free row's score, information and score variance, less what the fitted directions `tangent` can do.

    The information is NaN where they can do it all.
    """
    vector = opened.parameters.vector(values)
    likelihood = refine(with_first_nodes(opened), vector).likelihood
    steps = np.diag(np.maximum(np.abs(vector), 1e-2))
    # Each of these directions moves one row alone, on its reported scale.
    basis = steps @ np.linalg.pinv(slopes(opened.parameters.values, vector, steps)[1][free], rcond=1e-300)
    # Not the observed information: where the model leaves something out, that need not even be positive.
    point = likelihood.evaluate(vector, basis, likelihood.positive_curvature)
    sensitivity = point.information
    if opened.model.options.robust and not likelihood.structure.closed_form:
        sensitivity = likelihood.evaluate(vector, basis, "observed").information  # a wrong model's scores misstate it
    efficient = efficient_directions(sensitivity, tangent, np.eye(len(free)))
    information = (efficient * (point.information @ efficient)).sum(axis=0)
    variance = information
    if opened.model.options.robust:
        variance = np.diag(score_covariance(likelihood, vector, basis @ efficient))
    informative = information > 1e-6 * np.abs(np.diag(point.information))
    return point.gradient @ efficient, np.where(informative, information, np.nan), variance
