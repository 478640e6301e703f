"""A score's values as positions on a circle of equal steps, where adding items multiplies Fourier transforms."""

import math
from collections.abc import Callable, Sequence

import numpy as np

MAX_STEPS = 2**14
ROUNDING = 1e-4  # of the score's range, over all items together
SMALL = 513  # on a circle with no more positions, every frequency is affordable
MAX_TALLIES = 2048


class Lattice:
    """`scores` are the attainable values in order, and `ranks` says which of them each position counts as.

    With `span`, the limits of a continuous part of the score, every value is attainable.
    """

    def __init__(self, item_scores: Sequence[np.ndarray], span: tuple[float, float] | None) -> None:
        lowest = sum(scores.min() for scores in item_scores)
        gains = [scores - scores.min() for scores in item_scores]
        self.discrete, self.ordered, self.offset = span is None, True, 0.0
        if span is not None:
            self.step = (sum(gain.max() for gain in gains) + span[1] - span[0]) / MAX_STEPS
            self.positions, self.offset = [gain / self.step for gain in gains], -span[0] / self.step
            self.ranks = np.arange(MAX_STEPS + 1)
            self.scores = lowest + span[0] + self.step * (self.ranks - 0.5)
            return
        increments = np.concatenate([np.diff(np.sort(gain)) for gain in gains])
        self.step, unit = _step(increments), 1e-9 * increments.max()
        sizes, counts = np.unique(np.round(increments / unit), return_counts=True)
        if increments.sum() / self.step > SMALL and math.prod(int(count) + 1 for count in counts) <= MAX_TALLIES:
            # Few scores, at uneven distances: a position's digits tally the increments of each size.
            self.ordered, digits = False, np.cumprod([1, *(counts[:-1] + 1)])
            self.positions = [_moved(g, lambda d: digits[np.searchsorted(sizes, np.round(d / unit))]) for g in gains]
        else:  # equal increments round alike, so that tied scores stay tied
            self.positions = [_moved(gain, lambda d: np.round(d / self.step)) for gain in gains]
        reached, sums = _attainable(self.positions, gains)
        _, first, ranks = np.unique(np.round(sums / unit / 100), return_index=True, return_inverse=True)
        self.scores = lowest + sums[first]
        # The ends of the circle are kept apart, so that dropping frequencies cannot blur one into the other.
        self.offset = int(reached[-1]) // 8 if self.ordered and reached[-1] >= SMALL else 0
        circle = np.arange(int(reached[-1] + 1 + 2 * self.offset) | 1) - self.offset
        self.ranks = ranks[np.searchsorted((reached[1:] + reached[:-1]) / 2, circle)]

    @property
    def size(self) -> int:
        return len(self.ranks)

    def index(self, cut: float) -> int:
        """Of the lowest score that is at or above the cut."""
        return int(np.searchsorted(self.scores, cut - 1e-6 * self.step))

    def kernel(self, frequencies: np.ndarray, cuts: Sequence[float]) -> np.ndarray:
        """[frequency, cut]: the real part of a transform times this is the probability at or above the cut."""
        if self.discrete:
            first = np.array([self.index(cut) for cut in cuts])
        else:
            first = np.interp(cuts, self.scores, self.ranks)
        selected = np.clip(self.ranks[:, None] + 1 - first, 0, 1)
        return np.fft.rfft(selected, axis=0)[frequencies] * np.where(frequencies, 2, 1)[:, None] / self.size

    def survival(self, frequencies: np.ndarray, transform: np.ndarray) -> np.ndarray:
        """The probability at or above each score."""
        spectrum = np.zeros(self.size // 2 + 1, complex)
        spectrum[frequencies] = transform.conj()
        return np.bincount(self.ranks, np.fft.irfft(spectrum, self.size))[::-1].cumsum()[::-1]


def _step(increments: np.ndarray) -> float:
    """The longest step of which every increment is very nearly a multiple, or else the best that is not too short."""
    sizes, counts = np.unique(increments, return_counts=True)
    total = increments.sum()
    steps = sizes[-1] / np.arange(1, max(int(MAX_STEPS * sizes[-1] / total), 1) + 1)[:, None]
    errors = np.abs(sizes - steps * np.round(sizes / steps)) @ counts
    return float(steps[np.argmin(np.maximum(errors, ROUNDING * total)), 0])


def _moved(gains: np.ndarray, move: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Each category's position, from how far each increment between categories moves it."""
    order = np.argsort(gains)
    return np.append(0, move(np.diff(gains[order])).cumsum()).astype(int)[np.argsort(order)]


def _attainable(positions: Sequence[np.ndarray], gains: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The positions that a sum can reach, and at each the mean of the unrounded sums that lead there."""
    reached, sums = np.zeros(1, int), np.zeros(1)
    for moves, gain in zip(positions, gains):
        landed = (reached[:, None] + moves).ravel()
        counts = np.bincount(landed)
        reached = np.flatnonzero(counts)
        sums = np.bincount(landed, (sums[:, None] + gain).ravel())[reached] / counts[reached]
    return reached, sums
