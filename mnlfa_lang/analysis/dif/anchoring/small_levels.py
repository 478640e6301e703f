"""What a contrast's variances need added where few rows bear on them, so that its Wald tests keep their level.

The errors of one small level would hardly matter. But an item's test sums many levels and looks for the clearest.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mnlfa_lang.analysis.dif.candidates import Candidates
from mnlfa_lang.analysis.dif.estimates import TINY, Own

FEW_ROWS = 100  # up to which no item's design effect is below the median item's; past it, that floor falls away
FEWEST_ROWS = 4
LINE = 2  # an item's intercept and loading


class Cell(NamedTuple):
    """One item's DIF in one contrast. Its variances are along `own`'s axes, and leave out the choice of anchors."""

    effects: np.ndarray
    is_loading: np.ndarray
    own: Own
    plain: np.ndarray
    sandwich: np.ndarray


class SmallLevels:
    def __init__(self, candidates: Candidates) -> None:
        self._sample, self._robust = candidates.sample, candidates.model.options.robust
        responses = self._sample.by_item(candidates.model)
        self._answered = {
            name: np.logical_or.reduce([~np.isnan(responses[copy]) for copy in candidates.copies_of(name)])
            for name in candidates.items
        }
        self._with_variances = {each.slot.target for each in candidates.effects if each.role == "residual"}
        self.can_matter = bool(self._robust or self._with_variances)

    def added(self, design: np.ndarray, is_level: bool, cells: Mapping[str, Cell]) -> dict[str, np.ndarray]:
        """By item, a covariance matrix of its effects. `design` is the contrast's column."""
        sides, typical, found = _sides(design, is_level), _median_design_effects(cells), {}
        for name, cell in ((name, cell) for name, cell in cells.items() if len(cell.own.estimate)):
            own, rows = cell.own, self._effective_rows(sides, self._answered[name])
            variance = own.variance
            if self._robust:
                scale = own.axes.T * np.sqrt(typical[cell.is_loading.astype(int)]) @ own.axes
                floor = min(np.sqrt(FEW_ROWS / rows), 1) * scale @ cell.plain @ scale
                variance = variance + _shortfall(cell.sandwich, floor)
            if name in self._with_variances:
                variance = variance * _bartlett_factor(own.estimate, variance, rows)
            found[name] = own.axes @ (variance - own.variance) @ own.axes.T
        return found

    def _effective_rows(self, sides: list[np.ndarray], answered: np.ndarray) -> float:
        """Kish's count on each side of the contrast, joined by Welch's rule."""
        weights = [self._sample.weights[rows[answered[rows]]] for rows in sides]
        counts = np.array([w.sum() ** 2 / (w @ w) if self._robust else w.sum() for w in weights if len(w)] or [1.0])
        return max((1 / counts).sum() ** 2 / (1 / counts**3).sum(), FEWEST_ROWS)


def _sides(design: np.ndarray, is_level: bool) -> list[np.ndarray]:
    """The rows of a level, those of each value of a two-valued term, or else all."""
    if is_level:
        return [np.flatnonzero(design)]
    lowest, highest = np.flatnonzero(design == design.min()), np.flatnonzero(design == design.max())
    return [lowest, highest] if len(lowest) + len(highest) == len(design) else [np.arange(len(design))]


def _median_design_effects(cells: Mapping[str, Cell]) -> np.ndarray:
    """Of the intercepts and of the loadings.

    An item's own comes from the same few residuals as its estimate, and is smallest just where that is most extreme.
    """
    ratios: tuple[list[float], list[float]] = [], []
    for cell in cells.values():
        for is_loading, axis in zip(cell.is_loading.tolist(), cell.own.axes):
            if (plain := axis @ cell.plain @ axis) > TINY:
                ratios[is_loading].append(axis @ cell.sandwich @ axis / plain)
    return np.array([max(np.median(each), TINY) if each else 1.0 for each in ratios])


def _shortfall(variance: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """What has to be added to a covariance matrix for it to reach the `floor` in every direction."""
    root = np.linalg.cholesky(floor)
    ratios, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, variance).T))
    return root @ axes * (1 - ratios).clip(min=0) @ (root @ axes).T


def _bartlett_factor(estimate: np.ndarray, variance: np.ndarray, rows: float) -> float:
    """A Wald statistic over its chi-square, where the residual variance comes from the same rows.

    That chi-square is the likelihood ratio with Bartlett's correction, which for a line's two coefficients is exact.
    """
    if not np.linalg.eigvalsh(variance)[0] > 0:
        return 1.0
    wald = max(estimate @ np.linalg.solve(variance, estimate), TINY)
    return wald / ((rows - LINE) * np.log1p(wald / rows))
