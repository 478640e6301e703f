"""How far the integration's error leaves the largest standard errors in doubt."""

from collections.abc import Callable

import numpy as np

from mnlfa_lang.compiler.tuning import Difficulty
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.quadrature.difficulty import max_discrimination
from mnlfa_lang.engine.quadrature.plans import is_qmc
from mnlfa_lang.estimation.optimizers.definite import is_above
from mnlfa_lang.estimation.optimizers.newton import Run
from mnlfa_lang.estimation.optimizers.objective import ValuedObjective
from mnlfa_lang.estimation.tuning import Flatness, Rounds

STEPS = (0.03, 0.006, 0.001)  # in standard errors: a curved valley needs a short one, and rounding a long one
LEAST_SAMPLED = 1e-5  # information: that about the logarithm of a variance which is 0.003 standard errors from 0
MOST_CHECKED = 2  # directions, by finite differences


def error_in_weak_directions(
    likelihood: Likelihood, objective_of: Callable[[Likelihood], ValuedObjective], run: Run, basis: np.ndarray
) -> float:
    """As a share of them. Random points are held to other points, and a grid's derivatives to its own values."""
    if likelihood.plan.shared or is_above(run.point.information, Flatness.weak):
        return 0.0
    sizes, axes = np.linalg.eigh(run.point.information)
    # What is flatter still is a variance on its way to 0, unless a loading is on its way to infinity.
    if is_qmc(likelihood):
        least = LEAST_SAMPLED
    else:
        steep = max_discrimination(likelihood, run.vector) >= Difficulty.steep
        least = Flatness.curved if steep else Flatness.barely_curved
    weak = (least < sizes) & (sizes < Flatness.weak)
    root = basis @ axes[:, weak] / np.sqrt(sizes[weak])
    if not is_qmc(likelihood):
        return _by_differences(objective_of(likelihood), run.vector, root[:, :MOST_CHECKED])
    if not weak.any():
        return 0.0
    others = (objective_of(likelihood.with_plan(seed=seed)) for seed in range(1, Rounds.other_points + 1))
    curvatures = np.array([np.diag(each.evaluate(run.vector, root, "observed").information) for each in others])
    return float(np.sqrt(np.mean((curvatures - 1) ** 2, axis=0)).max() / 2)


def _by_differences(objective: ValuedObjective, vector: np.ndarray, root: np.ndarray) -> float:
    worst, centre = 0.0, objective.loglik(vector)
    for line in root.T:
        least = 1.0
        for step in STEPS:
            fall = 2 * centre - objective.loglik(vector + step * line) - objective.loglik(vector - step * line)
            if (least := min(least, abs(fall / step**2 - 1) / 2)) < Rounds.se_error:
                break
        worst = max(worst, least)
    return worst
