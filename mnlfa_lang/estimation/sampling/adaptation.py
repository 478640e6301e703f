"""What both samplers' warm-ups have: starts, windows, and the search for a step size and a metric."""

from collections.abc import Callable

import numpy as np

from mnlfa_lang.errors import ModelError
from mnlfa_lang.estimation.tuning import Sampler


class DualAverage:
    """Hoffman and Gelman's (2014) search for the step size, about a first one that is nearly right."""

    def __init__(self, step_size: float, acceptance: float, shrinkage: float = 0.05) -> None:
        self.first = self.log_size = self.log_average = float(np.log(step_size))
        self.acceptance, self.shrinkage, self.count, self.shortfall = acceptance, shrinkage, 0, 0.0

    def update(self, accepted: float) -> None:
        self.count += 1
        self.shortfall += (self.acceptance - accepted - self.shortfall) / (self.count + 10)
        self.log_size = self.first - self.count**0.5 * self.shortfall / self.shrinkage
        self.log_average += (self.log_size - self.log_average) * self.count**-0.75


def dispersed(log_density: Callable[[np.ndarray], float], size: int, rng: np.random.Generator) -> np.ndarray:
    """A standard normal draw, pulled in until it is no stranger to the whitened posterior."""
    peak = log_density(np.zeros(size))
    for share in 0.7 ** np.arange(Sampler.start_attempts):
        if log_density(whitened := share * rng.standard_normal(size)) > peak - size - Sampler.start_depth:
            return whitened
    raise ModelError("the sampler found no start near the mode", "Check the bounds and the priors.")


def window_lengths(warmup: int) -> list[int]:
    return np.diff(np.round(warmup * np.cumsum([0, *Sampler.windows])).astype(int)).tolist()


def n_rounds(count: int) -> int:
    return -(-count // Sampler.round)


def better_metric(draws: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """A root of the geometric mean of the draws' covariance matrix and the inverse of their gradients'.

    For a normal posterior the two agree in any sample, so unlike the first alone it adds no noise to a metric that is
    right already. The identity stands in for what a few draws cannot show.
    """

    def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
        sizes, axes = np.linalg.eigh(matrix)
        return axes * np.maximum(sizes, 1e-12) ** exponent @ axes.T

    ridge = (Sampler.metric_draws + Sampler.metric_share * draws.shape[1]) / len(draws) * np.eye(draws.shape[1])
    of_draws, of_gradients = (np.atleast_2d(np.cov(each.T)) + ridge for each in (draws, gradients))
    half = power(of_draws, 0.5)
    return power(half @ power(half @ of_gradients @ half, -0.5) @ half, 0.5)
