"""Continuous items: in each cell the score and the latent composite are bivariate normal."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, owens_t

from mnlfa_lang.analysis.classification.composite import Cells

Population = Sequence[tuple[float, Cells]]  # pools with their shares
# From cells near the estimates and a latent cut to the shares [selected, selected and qualified][point].
Response = Callable[[Cells, float], np.ndarray]
TAIL = 40  # SDs, beyond which no share is left in double precision


class Cut(NamedTuple):
    """A cut score, the proportion at or above it, and the cuts on either side that give slopes."""

    score: float
    proportion: float
    below: float
    above: float


def both_below(h: np.ndarray, k: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """The bivariate normal distribution function, by Owen's T."""
    h, k = (np.where(np.abs(limit) < 1e-12, 1e-12, limit) for limit in (h, k))
    spread = np.sqrt(np.maximum(1 - correlation**2, 1e-30))
    wedges = owens_t(h, (k / h - correlation) / spread) + owens_t(k, (h / k - correlation) / spread)
    return (ndtr(h) + ndtr(k) - (h * k < 0)) / 2 - wedges


class Mixture:
    """Of the normal distributions that `moments` gives for each cell."""

    def __init__(self, population: Population, moments: Callable[[Cells], tuple[np.ndarray, ...]]) -> None:
        self.weights = np.concatenate([share * cells.weights for share, cells in population])
        self.mean, self.sd = (np.concatenate([moments(cells)[at][:, 0] for _, cells in population]) for at in (0, 1))

    def above(self, cut: float) -> float:
        return float(self.weights @ ndtr((self.mean - cut) / self.sd))

    def cut(self, proportion: float) -> float:
        low, high = (self.mean - TAIL * self.sd).min(), (self.mean + TAIL * self.sd).max()
        proportion = min(proportion, self.above(low))  # the weights' sum can be rounded below 1
        return brentq(lambda cut: self.above(cut) - proportion, low, high, xtol=1e-15 * (high - low), maxiter=500)


def qualified(cells: Cells, latent_cut: float) -> np.ndarray:
    mean, sd = cells.latent
    return cells.weights @ ndtr((mean - latent_cut) / sd)


class NormalScore:
    discrete = False
    resolution = 1e-10  # a smaller share is too inexact to divide by

    def cut(self, population: Population, score: float | None, proportion: float | None) -> Cut:
        mixture = Mixture(population, lambda cells: cells.continuous)
        score = mixture.cut(proportion or 0.0) if score is None else score
        step = 1e-4 * mixture.sd.min()
        return Cut(score, mixture.above(score), score - step, score + step)

    def shares(self, cells: Cells, cuts: Sequence[float], latent_cut: float) -> np.ndarray:
        """[selected, selected and qualified][cut]"""
        return np.hstack([self.response(cells, cut, latent_cut)(cells, latent_cut) for cut in cuts])

    def response(self, cells: Cells, cut: float, latent_cut: float) -> Response:
        def shares(cells: Cells, latent_cut: float) -> np.ndarray:
            (latent_mean, latent_sd), (mean, sd, covariance) = cells.latent, cells.continuous
            h, k = (mean - cut) / sd, (latent_mean - latent_cut) / latent_sd
            return cells.weights @ np.array([ndtr(h), both_below(h, k, covariance / sd / latent_sd)])

        return shares

    def moments(self, cells: Cells) -> tuple[np.ndarray, ...]:
        """Each cell's mean score, its SD, and its covariance with the latent composite."""
        return tuple(each[:, 0] for each in cells.continuous)
