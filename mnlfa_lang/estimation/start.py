"""Starting values as a parameter vector, and the unit of each slot."""

import numpy as np

from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.ir import expression as algebra


def start_vector(likelihood: Likelihood, values: np.ndarray) -> np.ndarray:
    """The vector nearest to the starting values. A formula's own parameters are set so that it gives its row's."""
    parameters = likelihood.parameters
    vector = np.nan_to_num(parameters.vector(values), nan=0.0, posinf=1.0, neginf=-1.0)
    rows = [at for at, row in enumerate(parameters.rows) if row.formula]
    own = [index for row, index in zip(parameters.rows, parameters.index) if not row.slot and index >= 0]
    if rows and own:
        vector = _solve_formulas(parameters, likelihood.sample, vector, rows, own, values[rows])
    return vector


def _solve_formulas(
    parameters: Parameters, sample: Sample, vector: np.ndarray, rows: list[int], own: list[int], targets: np.ndarray
) -> np.ndarray:
    from scipy.optimize import least_squares

    covariates = sample.covariates.take(np.unique(np.linspace(0, len(sample.weights) - 1, 500).astype(int)))
    data = list({leaf for at in rows for leaf in algebra.leaves(parameters.natural[at]) if leaf.op != "entry"})
    columns = dict(zip(data, covariates.design(data)))

    def misfit(entries: np.ndarray) -> np.ndarray:
        vector[own] = entries
        gaps = np.empty((len(rows), covariates.n_rows))
        for gap, at, target in zip(gaps, rows, targets):
            value = algebra.evaluate(parameters.natural[at], lambda leaf: columns.get(leaf, vector[int(leaf.value)]))
            gap[:] = (value - target) / (abs(target) or 1)
        return np.nan_to_num(gaps.ravel(), nan=1e6).clip(-1e6, 1e6)

    attempts = []
    for first in (0.0, 0.3, 1.0):
        attempts.append(least_squares(misfit, np.full(len(own), first), x_scale="jac", max_nfev=30))
        if attempts[-1].cost < 1e-6:
            break
    vector[own] = min(attempts, key=lambda attempt: attempt.cost).x
    return vector


def slot_units(likelihood: Likelihood, units: dict[str, float]) -> np.ndarray:
    """For each kernel slot, a change that is about as large as any other slot's."""
    found = np.ones(likelihood.structure.n_slots)
    for slot, places in likelihood.layout.places.items():
        if slot.kind in ("intercept", "loading", "path", "product") and slot.target in units:
            found[[place for place, _ in places]] = units[slot.target] / np.prod([units[name] for name in slot.sources])
    return found
