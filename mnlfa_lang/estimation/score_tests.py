"""Score tests (modification indices) for what a model fixes, ties or leaves out."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
from msgspec.structs import replace

from mnlfa_lang.compiler.accuracy import refine, with_first_nodes
from mnlfa_lang.compiler.likelihood import Likelihood
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.errors import ModelError
from mnlfa_lang.estimation.comparison import row_key
from mnlfa_lang.estimation.constrained import slopes
from mnlfa_lang.estimation.indices import chi_square_p
from mnlfa_lang.estimation.information import score_covariance
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.ir.model import Model, Parameter, Slot

MAX_ITEMS_FOR_PAIRS = 40  # the kernel grows with the fourth power of the items once they all covary


def usual_additions(model: Model, closed_form: bool) -> Model:
    """The model with DIF on each of its terms and, where it has a closed form, every cross-loading and covariance."""
    present = {row_key(row) for row in model.parameters}
    rows = [
        Parameter(slot.parameter_name(term) + ("" if group is None else f"[{group}]"), slot, term, group, value=0.0)
        for slot, term in _candidates(model, closed_form)
        for group in model.groups
    ]
    return replace(model, parameters=(*model.parameters, *(row for row in rows if row_key(row) not in present)))


def _candidates(model: Model, closed_form: bool) -> Iterator[tuple[Slot, str]]:
    items = [item.name for item in model.items]
    loadings = [slot for slot in model.slots if slot.kind == "loading" and slot.target in items]
    indicators = list(dict.fromkeys(slot.target for slot in loadings))
    responses = set(items) & {covariate.name for covariate in model.covariates}
    for term in model.terms if not responses else ():
        yield from ((slot, term.name) for slot in (*(Slot("intercept", name) for name in items), *loadings))
    if closed_form:
        yield from ((Slot("loading", name, (factor,)), "") for factor in model.factors for name in indicators)
        if model.options.correlations == "pairwise" and len(items) <= MAX_ITEMS_FOR_PAIRS:
            pairs = (*itertools.combinations(items, 2), *itertools.combinations(model.factors, 2))
            yield from ((Slot("covariance", first, (second,)), "") for first, second in pairs)


def score_tests(fitted: Fitted, larger: Model, sample: Sample, only_new: bool) -> pd.DataFrame:
    """Each row of `larger` that the fit holds in place, freed alone. The rows that the fit lacks are at 0."""
    solution, closed_form = fitted.solution, fitted.likelihood.structure.closed_form
    if fitted.plain_root is None or not solution.trustworthy:
        raise ModelError("score tests need an identified, converged fit", "Mend the model first.")
    own = {row_key(row): at for at, row in enumerate(solution.model.parameters)}
    source = np.array([own.get(row_key(row), -1) for row in larger.parameters])
    values, tangent = (
        np.where((source >= 0).reshape(-1, *[1] * (each.ndim - 1)), each[source], 0.0)
        for each in slopes(solution.parameters.values, solution.vector, fitted.plain_root)
    )

    vanished = {
        (row.slot.target, row.group)
        for row, value in zip(larger.parameters, values)
        if row.slot
        and row.slot.kind == "variance"
        and not row.term
        and value < 1e-6 * fitted.units.get(row.slot.target, 1) ** 2
    }

    def stays(row: Parameter, at: int) -> bool:
        """Freeing a factor's zero loadings or covariances would deepen the integral."""
        if (
            row.slot
            and row.slot.kind in ("variance", "covariance")
            and any((name, row.group) in vanished for name in row.slot.variables)
        ):
            return True
        return not closed_form and at >= 0 and row.value == 0 and not row.term and bool(row.slot and row.slot.sources)

    numbers = itertools.count()
    rows = [
        row
        if row.formula
        else replace(row, free=None, value=float(value))
        if stays(row, at)
        else replace(row, free=next(numbers), value=None, lower=None, upper=None)
        for row, value, at in zip(larger.parameters, values, source)
    ]
    opened = Likelihood(replace(larger, parameters=tuple(rows), constraints=()), sample)
    vector, free = opened.parameters.vector(values), np.flatnonzero([row.free is not None for row in rows])
    likelihood = refine(with_first_nodes(opened), vector).likelihood
    steps = np.diag(np.maximum(np.abs(vector), 1e-2))
    basis = steps @ np.linalg.pinv(slopes(opened.parameters.values, vector, steps)[1][free], rcond=1e-300)
    point = likelihood.evaluate(vector, basis, "expected" if likelihood.structure.closed_form else "observed")

    # Each candidate's direction, less what the fitted parameters can already do.
    pushed = point.information @ tangent[free]
    efficient = np.eye(len(free)) - tangent[free] @ np.linalg.lstsq(tangent[free].T @ pushed, pushed.T)[0]
    score, information = point.gradient @ efficient, (efficient * (point.information @ efficient)).sum(axis=0)
    variance = (
        np.diag(score_covariance(likelihood, vector, basis @ efficient)) if larger.options.robust else information
    )
    uses, kept = Counter(row.free for row in solution.model.parameters), solution.model.parameters
    held = np.array(
        [at < 0 or (not only_new and (kept[at].free is None or uses[kept[at].free] > 1)) for at in source[free]]
    )
    held &= information > 1e-6 * np.abs(np.diag(point.information))
    chisq, names = score[held] ** 2 / variance[held], [rows[at].name for at in free[held]]
    columns = {"name": names, "chisq": chisq, "df": 1, "p": [chi_square_p(value, 1) for value in chisq]}
    return pd.DataFrame(columns | {"epc": score[held] / information[held]}, index=names).sort_values(
        "chisq", ascending=False
    )
