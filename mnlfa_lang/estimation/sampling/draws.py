"""A sampler's result as plain data, and the diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec import Struct

TAILS = (0.05, 0.95)


class Sampling(Struct, frozen=True):
    """How the draws came about. They run through each chain in turn, and `divergent` has positions among them."""

    chains: int
    warmup: int
    seed: int
    mean_steps: float  # gradients for each draw
    divergent: tuple[int, ...]
    dif_scale: tuple[float, ...] = ()  # the draws of a sparse prior's scale
    method: str = "NUTS"


class ChainQuality(NamedTuple):
    """For each quantity. They are NaN for one that is constant, or undefined in some draw."""

    rhat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def evenly(count: int, most: int) -> np.ndarray:
    """Positions of at most that many draws, spread over the chains."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def mixing(draws: np.ndarray, chains: int) -> ChainQuality:
    """Of [quantity, draw]. R-hat is split, rank-normalised and folded."""
    found, size = np.full((3, len(draws)), np.nan), np.abs(draws).max(axis=1)
    varying = np.isfinite(size) & (np.ptp(draws, axis=1) > 1e-10 * size)
    by_chain = draws[varying].reshape(-1, chains, draws.shape[1] // chains)
    if len(by_chain):
        half = by_chain.shape[2] // 2
        halves = np.concatenate([by_chain[:, :, :half], by_chain[:, :, -half:]], axis=1)
        median, *limits = np.quantile(by_chain, (0.5, *TAILS), axis=(1, 2), keepdims=True)
        ranked = _normal_scores(halves)
        with np.errstate(all="ignore"):
            rhat = np.maximum(_rhat(ranked), _rhat(_normal_scores(np.abs(halves - median))))
            found[:, varying] = rhat, _ess(ranked), np.fmin(*(_ess(1.0 * (halves <= each)) for each in limits))
    return ChainQuality(*found)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    ranks = pd.DataFrame(draws.reshape(len(draws), -1)).rank(axis=1).to_numpy()
    return ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(draws.shape)


def _variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within the chains, and over them."""
    within, length = draws.var(axis=2, ddof=1).mean(axis=1), draws.shape[2]
    return within, within * (length - 1) / length + draws.mean(axis=2).var(axis=1, ddof=1)


def _rhat(draws: np.ndarray) -> np.ndarray:
    within, total = _variances(draws)
    return np.sqrt(total / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    """The autocorrelations are summed by Geyer's initial monotone sequence."""
    (within, total), (_, chains, length) = _variances(draws), draws.shape
    power = np.abs(np.fft.rfft(draws - draws.mean(axis=2, keepdims=True), 2 * length)) ** 2
    covariances = np.fft.irfft(power.mean(axis=1))[:, : length - length % 2] / length
    correlations = 1 - (within[:, None] - covariances) / total[:, None]
    correlations[:, 0] = 1.0
    pairs = correlations[:, ::2] + correlations[:, 1::2]
    n_positive = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1).sum(axis=1)
    next_lag = np.maximum(correlations[np.arange(len(draws)), 2 * n_positive], 0)  # it steadies antithetic chains
    time = 2 * np.minimum.accumulate(np.maximum(pairs, 0), axis=1).sum(axis=1) - 1 + next_lag
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))
