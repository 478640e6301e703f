"""From the information at the maximum to what is identified, and to its covariance matrix."""

from typing import NamedTuple

import numpy as np

from mnlfa_lang.engine.contraction import congruent, product
from mnlfa_lang.engine.likelihood import Evaluation
from mnlfa_lang.estimation.optimizers.definite import inverse_root, upper_factor
from mnlfa_lang.estimation.optimizers.objective import Objective

# Information for each row, in the internal units. An identified direction has 1e-4 or more in ordinary models.
SUSPECT = 1e-5
NONE = 1e-9


class Inverse(NamedTuple):
    """Both in the directions of the basis. `root` is None if the information is not positive on the rest."""

    root: np.ndarray | None
    flat: np.ndarray


def invert(
    objective: Objective, vector: np.ndarray, basis: np.ndarray, point: Evaluation, tangent: np.ndarray
) -> Inverse:
    """Rank comes from the scores: unlike the observed information, they vanish along a ridge at any point on it."""
    n_obs = max(objective.n_obs, 100)
    observed, noise = congruent(point.information, tangent), 10 * np.linalg.norm(point.gradient @ tangent)
    if (factor := upper_factor(observed, SUSPECT * n_obs + noise)) is not None:
        return Inverse(product(tangent, inverse_root(factor)), tangent[:, :0])
    values, vectors = np.linalg.eigh(observed)
    flat = vectors[:, :0]
    if len(values) and values[0] < SUSPECT * n_obs + noise:
        exact = objective.evaluate(vector, basis @ tangent, objective.positive_curvature)
        sizes, directions = np.linalg.eigh(np.nan_to_num(exact.information))
        silent = directions[:, sizes < NONE * n_obs]
        # Scores can also vanish because few rows bear on a direction and they are fitted exactly.
        curvatures, mixing = np.linalg.eigh(silent.T @ observed @ silent)
        certain = objective.positive_curvature == "expected"
        flat = silent @ mixing[:, (np.abs(curvatures) < 1e-5 * n_obs + noise) | certain]
        if flat.size:
            rest = np.linalg.svd(flat)[0][:, flat.shape[1] :]
            values, vectors = np.linalg.eigh(rest.T @ observed @ rest)
            vectors = rest @ vectors
    return Inverse(tangent @ vectors / np.sqrt(values) if (values > 0).all() else None, tangent @ flat)
