"""A change of coordinates that takes the largest third derivatives out of a nearly normal posterior.

Each coordinate is bent until its margin has no skew. An effect is also scaled by the one baseline on which its spread
depends most, which opens the funnel between a small variance and its moderators. Both use exp(asinh(x)). As a slope,
that makes normal both tails of a log variance, of which one is exponential and the other doubly so.
"""

from collections.abc import Callable

import numpy as np

from mnlfa_lang.estimation.sampling.density import PullBack
from mnlfa_lang.estimation.tuning import SplitSampler

LEAST_BEND = 1e-8  # stands in for 0, by which the map would divide
LEAST_UNEXPLAINED = 0.1  # of an effect's variance, by a baseline


class Unskewed:
    """Of a posterior that is about `centre` + `root` @ standard normals. The new coordinates are in SDs from there.

    `gradients` takes and gives [point, coordinate].
    """

    def __init__(
        self, gradients: Callable[[np.ndarray], np.ndarray], centre: np.ndarray, root: np.ndarray, is_effect: np.ndarray
    ) -> None:
        self._centre, self._sds, each = centre, np.linalg.norm(root, axis=1), np.arange(len(centre))
        self.root = root / self._sds[:, None]
        lines = self.root @ root.T  # each moves one coordinate by an SD, and the others by their regression on it
        curving = gradients(centre + lines) + gradients(centre - lines) - 2 * gradients(centre[None])
        coskewness = np.nan_to_num(curving @ lines.T, posinf=0.0, neginf=0.0)  # about the mean of z[i]^2 z[j]
        skewness, rho = np.diag(coskewness), self.root @ self.root.T

        # With z[i] = y[i] (1 + scaling y[j]) + bend y[i]^2 / 2, those moments are linear in the scaling and the bends.
        unexplained = np.maximum(1 - rho**2, LEAST_UNEXPLAINED)
        scalings = (coskewness - (2 * rho * skewness[:, None] + rho**2 * skewness) / 3) / (2 * unexplained)
        scalings *= is_effect[:, None] & ~is_effect
        self._baselines = np.argmax(scalings**2 * unexplained, axis=1)
        self._scalings = _limited(scalings[each, self._baselines], SplitSampler.most_scaling)
        bends = _limited(skewness / 3 - 2 * self._scalings * rho[each, self._baselines], SplitSampler.most_bend)
        self._bends = np.where(np.abs(bends) < LEAST_BEND, LEAST_BEND, bends)
        self._to_baselines = np.eye(len(centre))[self._baselines] * self._scalings[:, None]

    def __call__(self, new: np.ndarray) -> tuple[np.ndarray, np.ndarray, PullBack]:
        """From [point, coordinate] to the old coordinates, with the log Jacobian up to a constant."""
        bent, scaled = self._bends * new, self._scalings * new[:, self._baselines]
        log_slopes, log_scales = np.arcsinh(bent), np.arcsinh(scaled)
        slopes, scales = np.exp(log_slopes), self._sds * np.exp(log_scales)
        offsets = scales * (new * slopes + log_slopes / self._bends) / 2

        def pull_back(gradients: np.ndarray) -> np.ndarray:
            own = gradients * scales * slopes + self._bends / np.cosh(log_slopes)
            return own + (gradients * offsets + 1) / np.cosh(log_scales) @ self._to_baselines

        return self._centre + offsets, (log_slopes + log_scales).sum(axis=1), pull_back


def _limited(values: np.ndarray, most: float) -> np.ndarray:
    """A large third derivative at the mode says little of the whole posterior."""
    return values / np.sqrt(1 + (values / most) ** 2)
