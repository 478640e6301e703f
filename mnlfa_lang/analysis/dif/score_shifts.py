"""What a fit's DIF is, and how far scores move when it is ignored."""

import numpy as np
import pandas as pd
from msgspec.structs import replace

from mnlfa_lang.analysis.impact import check_linked
from mnlfa_lang.analysis.scoring.scorer import Scorer
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.errors import ModelError
from mnlfa_lang.estimation.problem import build
from mnlfa_lang.estimation.solve import solve
from mnlfa_lang.ir.lowering.formulas import uses_data
from mnlfa_lang.ir.model import Model, Parameter


def dif_rows(model: Model) -> list[Parameter]:
    """The indicators' parameters that depend on a covariate or differ from the first group's."""
    items = {item.name for item in model.items}
    indicators = items & {slot.target for slot in model.slots if slot.kind == "loading"}
    varying = {formula.name for formula in model.formulas if uses_data(formula.expression)}
    rows = [row for row in model.parameters if row.slot and row.slot.target in indicators]
    first = {(row.slot, row.term): (row.free, row.value, row.formula) for row in reversed(rows)}
    return [
        row
        for row in rows
        if (row.term and row.value != 0)
        or row.formula in varying
        or (row.free, row.value, row.formula) != first[row.slot, row.term]
    ]


def without_dif(model: Model) -> Model:
    differing, numbers = set(dif_rows(model)), dict[object, int]()
    first = {row.slot: row for row in reversed(model.parameters) if not row.term}
    spare = max((row.free for row in model.parameters if row.free is not None), default=0) + 1

    def invariant(row: Parameter) -> Parameter:
        if row not in differing:
            return row
        if row.term:
            return replace(row, free=None, value=0.0, formula=None, lower=None, upper=None)
        leader = first[row.slot]
        if leader.formula and leader in differing:
            return replace(row, free=numbers.setdefault(row.slot, spare + len(numbers)), value=None, formula=None)
        return replace(row, free=leader.free, value=leader.value, formula=leader.formula)

    rows = [invariant(row) for row in model.parameters]
    in_formulas = any(row.formula for row in rows)
    rows = [row for row in rows if row.slot or in_formulas]
    formulas = model.formulas if in_formulas else ()
    return replace(model, parameters=tuple(rows), formulas=formulas, definitions=(), constraints=())


def score_shifts(likelihood: Likelihood, vector: np.ndarray) -> dict[str, pd.DataFrame]:
    """By factor: each person's score, and their score from a refit without DIF, given the same mean and SD."""
    model, weights = likelihood.model, likelihood.sample.population_weights
    if not dif_rows(model):
        raise ModelError("the model has no DIF to ignore", "Add some, or use `dif` or `search` to find it.")
    check_linked(model)
    naive = solve(build(without_dif(model), likelihood.sample))
    if not naive.solution.converged:
        raise ModelError("the model without DIF did not converge", "Fit it yourself to see why.")
    fair = Scorer(likelihood, vector, "eap").summaries(modal=False).values
    ignoring = Scorer(naive.likelihood, naive.solution.vector, "eap").summaries(modal=False).values[0]
    found = {}
    for at, factor in enumerate(model.factors):
        kept = np.isfinite(fair[0, at] + ignoring[at])
        pair = np.array([fair[0, at], ignoring[at]])
        means, spread = np.average(pair[:, kept], 1, weights[kept]), np.cov(pair[:, kept], aweights=weights[kept])
        slope = np.copysign(np.sqrt(spread[0, 0] / spread[1, 1]), spread[0, 1])
        columns = {"score": pair[0], "se": fair[1, at], "ignoring": means[0] + slope * (pair[1] - means[1])}
        found[factor] = pd.DataFrame(columns)
    return found
