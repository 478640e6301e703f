"""What quadrature finds hard: items that are nearly step functions, and factors that are nearly collinear."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mnlfa_lang.compiler.tuning import Difficulty
from mnlfa_lang.engine.kernels.positive import pairwise_correlations
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.families.categorical import LOGIT_SCALE
from mnlfa_lang.ir.model import Slot

MAX_ROWS = 2000
Allowed = Callable[[np.ndarray, np.ndarray], bool]  # whether to move from one vector to another


def _some_slots(likelihood: Likelihood, vector: np.ndarray, most: int) -> np.ndarray:
    design = likelihood.rows.design
    return likelihood.coefficients.at(vector)(design[:, :: 1 + design.shape[1] // most])


def least_eigenvalue(likelihood: Likelihood, vector: np.ndarray) -> float:
    """About the smallest eigenvalue of the integrated factors' correlation matrix in any row."""
    axes = [likelihood.layout.core.index(name) for name in likelihood.layout.integrated]
    correlations = pairwise_correlations(likelihood.structure, _some_slots(likelihood, vector, MAX_ROWS // 2))
    return float(np.linalg.eigvalsh(np.nan_to_num(correlations[np.ix_(axes, axes)].T))[:, 0].min())


def room_to_align(likelihood: Likelihood, vector: np.ndarray) -> float:
    """Below 1, two or three factors are too nearly collinear for the aligned grid that was chosen for them.

    Paths count too, as under a higher-order factor.
    """
    options, part, axes = likelihood.model.options, likelihood.structure.gaussian, likelihood.layout.integrated
    if likelihood.plan.method != "aligned" or options.integration != "auto" or options.nodes or len(axes) < 2:
        return np.inf
    slots = _some_slots(likelihood, vector, MAX_ROWS // 20)
    sd = np.exp(slots[part.first_variance : part.first_variance + part.n_core] / 2).T
    system = np.tile(np.eye(part.n_core), (len(sd), 1, 1))
    for at, (target, source) in enumerate(part.slopes, start=part.n_variables):
        if target < part.n_core:
            system[:, target, source] -= slots[at]
    if not (np.isfinite(sd).all() and np.linalg.det(system).all()):
        return np.inf
    effects = (np.linalg.inv(system) * sd[:, None])[:, list(map(likelihood.layout.core.index, axes))]
    covariance = effects @ pairwise_correlations(likelihood.structure, slots).T @ effects.swapaxes(1, 2)
    scale = np.sqrt(np.einsum("pii->pi", covariance))
    least = np.linalg.eigvalsh(np.nan_to_num(covariance / scale[:, None] / scale[..., None]))[:, 0].min()
    return float(least / (Difficulty.ridge if len(axes) == 2 else Difficulty.nearly_singular))


def safe_moves(likelihood: Likelihood, checked: bool) -> Allowed | None:
    """On an aligned grid the likelihood seems to grow without limit as factors become collinear.

    So they get there by halves, and no further than where that grid gives way to another. Three or more correlations
    stop there until the grid has been `checked`, and on any grid short of a singular matrix, which has no likelihood.
    """
    structure, aligned = likelihood.structure, likelihood.plan.method == "aligned"
    n_factors, n_correlations = len(likelihood.layout.integrated), len(structure.gaussian.correlations)
    if n_factors > 2 and n_correlations > 1:
        floor = (
            Difficulty.nearly_singular if aligned and not checked else Difficulty.singular * (not structure.positive)
        )
        return _stopping(partial(least_eigenvalue, likelihood), floor, 1 / 2, np.inf) if floor else None
    if aligned:
        return _stopping(partial(room_to_align, likelihood), 1.0, 1 / 2, Difficulty.unguarded)
    if n_factors > 1 and n_correlations:
        return _stopping(partial(least_eigenvalue, likelihood), Difficulty.rounding, 1 / 10, Difficulty.ridge)
    return None


def _stopping(measure: Callable[[np.ndarray], float], floor: float, share: float, free_above: float) -> Allowed:
    """A move may leave that share of the measure until it is below the floor, and from there may not lower it."""

    def allowed(here: np.ndarray, there: np.ndarray) -> bool:
        after = measure(there)
        return after > free_above or after >= (before := measure(here)) * (share if before > floor else 1.0)

    return allowed


def discriminations(likelihood: Likelihood, vector: np.ndarray) -> dict[Slot, float]:
    """By loading: roughly its largest size in any row, in logits for each SD of the factor."""
    if not likelihood.structure.quadrature:
        return {}
    model, places, part = likelihood.model, likelihood.layout.places, likelihood.structure.gaussian
    slots = _some_slots(likelihood, vector, MAX_ROWS)
    variances = np.exp(slots[part.first_variance : part.first_variance + part.n_core])
    for at, (target, source) in enumerate(part.slopes, start=part.n_variables):
        if target < part.n_core:
            variances[target] += slots[at] ** 2 * variances[source]
    items, found = {item.name: item for item in model.items if not item.normal}, {}
    for slot in places:
        if slot.kind in ("loading", "path") and (item := items.get(slot.target)):
            sd = np.sqrt(variances[likelihood.layout.core.index(slot.sources[0])])
            sizes = np.abs(slots[places[slot][0][0]]) * sd
            if item.traits.in_response_units:
                sizes *= LOGIT_SCALE / np.exp(slots[places[Slot("variance", item.name)][0][0]] / 2)
            elif item.traits.cumulative and model.options.link == "probit":
                sizes *= LOGIT_SCALE
            found[slot] = float(sizes.max())
    return found


def max_discrimination(likelihood: Likelihood, vector: np.ndarray) -> float:
    return max(discriminations(likelihood, vector).values(), default=0.0)
