"""Where to evaluate the items: on an even grid along the latent composite, and quasi-randomly on the other axes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, sici

from mnlfa_lang.analysis.classification.composite import Cells, Composite
from mnlfa_lang.analysis.measurement import matrix_root

REACH = 5.5  # SDs of the latent composite
STEP = 1e-6


def coefficients(composite: Composite, cells: Cells, basis: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The predictors [cell, point, 1 + axis, item] on independent normal axes, with the continuous part as last item.

    The first axis is the latent composite, and the second carries most of what else moves the score. The basis that is
    returned too keeps the same axes for nearby parameter values.
    """
    root = matrix_root(cells.covariance)
    intercepts = np.stack([*(item.intercept for item in cells.graded), cells.intercept], axis=-1)
    loadings = np.stack([*(item.loadings for item in cells.graded), cells.slopes], axis=-1)
    first = (root @ cells.factor_weights / cells.latent[1][..., None])[..., None]
    if basis is None:
        rough_slopes = np.array([*((scores[-1] - scores[0]) / 6 for scores in composite.scores), 1.0])
        eye = np.broadcast_to(np.eye(root.shape[-1]), root.shape)
        leading = np.concatenate([first, root @ (loadings @ rough_slopes)[..., None], eye], axis=-1)
        basis = np.linalg.qr(leading)[0][..., 1:]
    axes = np.concatenate([first, basis - first * (first * basis).sum(axis=-2, keepdims=True)], axis=-1)
    constants = intercepts[..., None, :] + cells.mean[..., None, :] @ loadings
    return np.concatenate([constants, (root @ axes).swapaxes(-1, -2) @ loadings], axis=-2), basis


@dataclass(frozen=True)
class Points:
    composite: Composite
    cells: Cells
    cell: np.ndarray  # [point]
    axes: np.ndarray  # [point, 1 + axis], and on a grid [cell, node, draw, 1 + axis]
    predictors: np.ndarray  # [point, item]

    @functools.cached_property
    def probabilities(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(self.item_probabilities(at)) for at in range(len(self.cells.graded))]

    def item_probabilities(self, at: int, nudged: int | None = None) -> np.ndarray:
        """[point, category], with the predictor (0) or one of the extras (from 1) raised by `STEP`."""
        item = self.composite.categorical[at]
        inputs = [self.predictors[:, at], *self.cells.graded[at].extras[:, 0].T[:, self.cell]]
        if nudged is not None:
            inputs[nudged] = inputs[nudged] + STEP
        assert item.traits.probabilities
        return item.traits.probabilities(inputs[0], inputs[1:], item.settings(self.composite.model.options.link)).T

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The score's mean and variance at each point."""
        mean, variance = self.predictors[:, -1], self.cells.noise[self.cell, 0]
        for probabilities, scores in zip(self.probabilities, self.composite.scores):
            expected = probabilities @ scores
            mean, variance = mean + expected, variance + probabilities @ scores**2 - expected**2
        return mean, variance

    def spread(self, masses: np.ndarray) -> np.ndarray:
        """[..., cell, node] to [..., point]"""
        draws = self.axes.shape[2]
        return np.repeat(masses.reshape(*masses.shape[:-2], -1), draws, axis=-1) / draws


def points_at(composite: Composite, cells: Cells, cell: np.ndarray, axes: np.ndarray) -> Points:
    axes = np.column_stack([np.ones(len(axes)), axes])
    return Points(composite, cells, cell, axes, (axes[:, None] @ coefficients(composite, cells)[0][cell, 0])[:, 0])


def draws_for(cells: Cells, most: int) -> int:
    """For each cell: a power of 2, as Sobol points want."""
    if len(cells.factor_weights) == 1:
        return 1
    if len(cells.factor_weights) == 2 and len(cells.weights) == 1:  # one axis is stratified finely by few
        return min(most, 64)
    return 1 << int((most - 1) / len(cells.weights) ** 0.75).bit_length()


class Grid:
    """Its nodes are as far apart as the smallest standard error of measurement in any pool."""

    def __init__(self, composite: Composite, pools: Sequence[Cells]) -> None:
        self.composite = composite
        information = np.nan_to_num([*map(self._information, pools)], nan=np.inf).max()  # undefined for a step function
        self.spacing = float(np.clip(1 / np.sqrt(1 + information), 0.04, 0.4))
        self.nodes = self.spacing * np.arange(-(REACH // self.spacing), REACH // self.spacing + 1)
        self.masses = self.spacing * np.exp(-(self.nodes**2) / 2) / np.sqrt(2 * np.pi)

    def points(self, cells: Cells, draws: int) -> Points:
        n_nodes, n_cells, size = len(self.nodes), len(cells.weights), len(cells.factor_weights)
        draws = draws_for(cells, draws)
        others = _quasi_normal(size - 1, n_nodes * n_cells * draws).reshape(n_nodes, n_cells, draws, size - 1)
        # A Sobol sequence repeats its strata, so unshuffled each cell would meet the same ones at every node.
        order = np.random.default_rng(0).random((n_nodes, n_cells)).argsort(axis=1)
        others = others[np.arange(n_nodes)[:, None], order]
        axes = np.ones((n_cells, n_nodes, draws, 1 + size))
        axes[..., 1], axes[..., 2:] = self.nodes[:, None], others.swapaxes(0, 1)
        predictors = (axes @ coefficients(self.composite, cells)[0]).reshape(-1, len(cells.graded) + 1)
        return Points(self.composite, cells, np.repeat(np.arange(n_cells), n_nodes * draws), axes, predictors)

    def weights(self, cells: Cells, latent_cut: float | np.ndarray) -> np.ndarray:
        """[whole line, above the cut][cell, node]. The second integrates the sinc interpolant through the nodes."""
        standardised = (latent_cut - cells.latent[0]) / cells.latent[1]
        above = 0.5 + sici(np.pi * (self.nodes - standardised) / self.spacing)[0] / np.pi
        return self.masses * np.array([np.ones_like(above), above])

    def _information(self, cells: Cells) -> float:
        chosen, along = np.unique(np.linspace(0, len(cells.weights) - 1, 8).astype(int)), np.linspace(-3, 3, 61)
        axes = np.outer(np.tile(along, len(chosen)), np.eye(len(cells.factor_weights))[0])
        points = points_at(self.composite, cells, np.repeat(chosen, len(along)), axes)
        mean, variance = (each.reshape(len(chosen), -1) for each in points.moments())
        return float((np.square(np.gradient(mean, along, axis=1)) / np.maximum(variance, 1e-6 * variance.max())).max())


@functools.lru_cache(maxsize=16)
def _quasi_normal(axes: int, count: int) -> np.ndarray:
    if not axes:
        return np.zeros((count, 0))
    from scipy.stats import qmc

    return ndtri(qmc.Sobol(axes, rng=0).random_base2((count - 1).bit_length())[:count] + 2.0**-31)
