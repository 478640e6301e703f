"""What quadrature finds hard: items that are nearly step functions, and factors that are nearly collinear."""

from collections.abc import Callable

import numpy as np

from mnlfa_lang.compiler.tuning import Difficulty
from mnlfa_lang.engine.kernels.positive import pairwise_correlations
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.families.categorical import LOGIT_SCALE
from mnlfa_lang.ir.model import Slot

MAX_ROWS = 2000


def _some_slots(likelihood: Likelihood, vector: np.ndarray, most: int) -> np.ndarray:
    design = likelihood.rows.design
    return likelihood.coefficients.at(vector)(design[:, :: 1 + design.shape[1] // most])


def least_eigenvalue(likelihood: Likelihood, vector: np.ndarray) -> float:
    """About the smallest eigenvalue of the integrated factors' correlation matrix in any row."""
    axes = [likelihood.layout.core.index(name) for name in likelihood.layout.integrated]
    correlations = pairwise_correlations(likelihood.structure, _some_slots(likelihood, vector, MAX_ROWS // 2))
    return float(np.linalg.eigvalsh(np.nan_to_num(correlations[np.ix_(axes, axes)].T))[:, 0].min())


def safe_moves(likelihood: Likelihood, checked: bool) -> Callable[[np.ndarray, np.ndarray], bool] | None:
    """On an aligned grid the likelihood seems to grow without limit as three or more factors become collinear.

    So they get there by halves, and not at all until the grid has been `checked` nearby. Pairwise correlations stop
    short of a singular matrix on any grid, as there is no likelihood beyond it.
    """
    structure = likelihood.structure
    if len(likelihood.layout.integrated) < 3 or len(structure.gaussian.correlations) < 2:
        return None
    floor = 0.0 if structure.positive else Difficulty.singular
    floor = Difficulty.nearly_singular if likelihood.plan.method == "aligned" and not checked else floor

    def allowed(here: np.ndarray, there: np.ndarray) -> bool:
        before = least_eigenvalue(likelihood, here)
        return least_eigenvalue(likelihood, there) >= (before / 2 if before > floor else before)

    return allowed if floor else None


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
