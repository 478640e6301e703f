"""The sums over persons on a grid that they share, as matrix products: the NumPy half of the shared grid.

They know no model: they take posterior expectations of the tables. A *cell* is an item's category. A *feature* is the
score of an item's input, or a monomial of z, in which the prior's scores are linear. So that z and z^2 need no code of
their own, each axis has a last, made-up item with those two scores, to which everyone gives the response 0.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.structure import Quadrature
from mnlfa_lang.data.compression import Rows
from mnlfa_lang.engine.kernels.kernel import GRADIENT, HESSIAN
from mnlfa_lang.engine.runtime.devices import in_parallel

IN_CACHE = 300_000  # numbers
NEGLIGIBLE = 1e-11  # a node's posterior weight
LOWEST = -150.0  # logarithms are kept above it, as the smallest numbers are slow


class Features:
    """Where each axis's `items` are among the responses, and the `monomials` and the items' `slots` among features."""

    def __init__(self, quadrature: Quadrature) -> None:
        sets = quadrature.sets
        self.n_cells, width = max(each.n_categories for each in sets) + 1, max(each.n_inputs for each in sets)
        on_axis = np.array([axes[0] for each in sets for axes in each.axes])
        self.items = [np.flatnonzero(on_axis == axis) for axis in range(quadrature.n_axes)]
        firsts = width * (np.argsort(np.concatenate(self.items)) + on_axis)
        by_set = zip(sets, np.split(firsts, np.cumsum([each.n_items for each in sets])))
        self.slots = np.concatenate([own + at for each, own in by_set for at in range(each.n_inputs)])
        ends = width * np.cumsum([len(each) + 1 for each in self.items])
        self.monomials = [*(end - width + power for end in ends for power in (0, 1)), *ends[1:]]


class Chunk:
    """Rows with the same slots. For each axis, their `cells` [person, item] and `indicators` [person, cell]."""

    def __init__(self, rows: Rows, members: np.ndarray, features: Features) -> None:
        self.members, self.weights, size = members, rows.weights[members], features.n_cells
        codes = np.nan_to_num(rows.responses[:, members], nan=size - 1).astype(np.intp)
        by_axis = (np.vstack([codes[items], 0 * codes[0]]).T for items in features.items)
        self.cells = [np.ascontiguousarray(each + size * np.arange(each.shape[1])) for each in by_axis]
        self.indicators = [np.zeros((len(cells), cells.shape[1] * size)) for cells in self.cells]
        for indicators, cells in zip(self.indicators, self.cells):
            np.put_along_axis(indicators, cells, 1.0, axis=1)


class ClassTables:
    """Of one class of rows. For each axis, `values`, `scores` and `curvatures` are [node, cell, input...]."""

    def __init__(self, features: Features, z: np.ndarray, items: list[np.ndarray], prior: list[np.ndarray]) -> None:
        def on_axis(table: np.ndarray, members: np.ndarray) -> np.ndarray:
            own = table.take([*members, 0], axis=1)
            own[:, -1] = 0.0
            return own.reshape(len(z), -1, *table.shape[3:])

        self.features, self.z, (log_prior, self.prior_scores, self.prior_curvature) = features, z, prior
        self.values, self.scores, *curvatures = ([on_axis(table, each) for each in features.items] for table in items)
        self.curvatures = curvatures[0] if curvatures else []
        made_up, powers = -features.n_cells, np.column_stack([z, z**2])
        for scores in self.scores:
            scores[:, made_up, :2] = powers
        on_first = log_prior[0] + powers @ log_prior[1:3] + len(self.scores) * np.log(z[1] - z[0])
        if len(self.scores) == 1:
            self.values[0][:, made_up] = on_first
        else:
            on_both = on_first[:, None] + powers @ log_prior[3:5] + log_prior[5] * np.outer(z, z)
            self.prior = np.exp(np.maximum(on_both, LOWEST))

    def to_slots(self, values: np.ndarray, weight: float = 0.0) -> np.ndarray:
        """[feature, k] to [slot, k]. The prior's scores have a constant as well, which counts `weight` times."""
        of_prior = self.prior_scores[1:].T @ values[self.features.monomials] + weight * self.prior_scores[0, :, None]
        return np.vstack([of_prior, values[self.features.slots]])


class GridPosterior:
    """Of one chunk. `marginals` are each axis's weights [person, node]. Impossible slots give NaN throughout."""

    def __init__(self, chunk: Chunk, tables: ClassTables) -> None:
        self.chunk, self.tables, self.weights = chunk, tables, chunk.weights
        self.densities, self.loglik = [], np.zeros(len(chunk.weights))
        for indicators, values in zip(chunk.indicators, tables.values):
            logs = values @ indicators.T  # with persons last, the maximum vectorises
            logs -= (peak := logs.max(axis=0))
            self.densities.append(np.exp(np.maximum(logs, LOWEST, out=logs), out=logs).T)
            self.loglik += peak
        self.two_axes = len(self.densities) == 2
        joint = self._joint(1.0) if self.two_axes else self.densities
        self.total = joint[0].sum(axis=1)
        self.marginals = [each / self.total[:, None] for each in joint]
        self.loglik += np.log(self.total)

    def _joint(self, factor: np.ndarray | float) -> list[np.ndarray]:
        """For each axis, the integrand summed over the other one, with both multiplied by a factor at their nodes."""
        first, second = (each * factor for each in self.densities)
        return [first * (self.tables.prior @ second.T).T, second * (self.tables.prior.T @ first.T).T]

    @functools.cached_property
    def by_product(self) -> list[np.ndarray]:
        """With two axes, the marginals weighted by the product of the two z."""
        return [each / self.total[:, None] for each in self._joint(self.tables.z)] if self.two_axes else []

    def odd_even_gaps(self) -> np.ndarray:
        """By person, how far the odd nodes' share of the integral is from the even ones'."""
        signs = 1.0 - 2 * (np.arange(len(self.tables.z)) % 2)
        found = [np.abs(each @ signs) for each in self.marginals]
        if self.two_axes:  # a narrow ridge along a diagonal
            found.append(np.abs(self._joint(signs)[0].sum(axis=1)) / self.total)
        return np.where(self.total < np.exp(LOWEST / 2), np.inf, functools.reduce(np.maximum, found))

    def outermost_weight(self) -> float:
        return max(each[:, [0, -1]].max() for each in self.marginals)

    def _counts(self, by_node: list[np.ndarray]) -> list[np.ndarray]:
        """For each axis, [node, cell]."""
        return [(each.T * self.weights) @ indicators for each, indicators in zip(by_node, self.chunk.indicators)]

    def _by_item(self, counts: list[np.ndarray], tables: list[np.ndarray]) -> np.ndarray:
        """The tables summed with the counts: [item, input...], one axis after the other."""
        flat = (table.reshape(*table.shape[:2], -1).swapaxes(0, 1) for table in tables)
        by_cell = np.concatenate([own.T[:, None] @ table for own, table in zip(counts, flat)])
        return by_cell.reshape(-1, self.tables.features.n_cells, *tables[0].shape[2:]).sum(axis=1)

    def _means(self) -> np.ndarray:
        """Each person's posterior means [feature, person]."""
        found = []
        for weights, scores, cells in zip(self.marginals, self.tables.scores, self.chunk.cells):
            by_cell = (weights @ scores.reshape(len(scores), -1)).reshape(-1, scores.shape[-1])
            own = cells + scores.shape[1] * np.arange(len(cells))[:, None]
            found.append(by_cell.take(own, axis=0).reshape(len(cells), -1))
        return np.hstack([*found, *(each.sum(axis=1, keepdims=True) for each in self.by_product[:1])]).T

    def scores(self) -> np.ndarray:
        """[slot, person], by Fisher's identity."""
        return self.tables.to_slots(self._means(), 1.0)

    def totals(self, curvature: str) -> list[np.ndarray]:
        """The weighted sums of the log-likelihood, the gradient, and any Hessian or negated outer product."""
        tables, weights, counts = self.tables, self.weights, self._counts(self.marginals)
        of_product = [weights @ each.sum(axis=1) for each in self.by_product[:1]]
        sums = np.append(self._by_item(counts, tables.scores), of_product)
        found = [self.loglik @ weights, tables.to_slots(sums[:, None], weights.sum())[:, 0]]
        if curvature == "outer":
            scores = self.scores() * np.sqrt(weights)
            found.append(-(scores @ scores.T))
        elif curvature == "observed":  # Louis's identity: the scores' covariance plus the expected curvature
            means = self._means() * np.sqrt(weights)
            by_feature = self._products() - means @ means.T
            blocks = self._by_item(counts, tables.curvatures)
            inputs = np.arange(len(blocks) * blocks.shape[1]).reshape(len(blocks), -1)
            by_feature[inputs[:, :, None], inputs[:, None]] += blocks
            hessian = tables.to_slots(tables.to_slots(by_feature).T)
            of_prior = np.tensordot([weights.sum(), *sums[tables.features.monomials]], tables.prior_curvature, 1)
            hessian[: len(of_prior), : len(of_prior)] += of_prior
            found.append(hessian)
        return found

    def _products(self) -> np.ndarray:
        """The weighted sum of the features' expected products."""
        within = [self._within(axis) for axis in range(len(self.marginals))]
        if not self.two_axes:
            return within[0]
        across = self._in_parts(self._across, np.arange(len(self.weights)))
        total = np.block([[within[0], across], [across.T, within[1]]])
        with_product = self._by_item(self._counts(self.by_product), self.tables.scores).reshape(-1, 1)
        _, first_square, _, second_square, _ = self.tables.features.monomials
        return np.block([[total, with_product], [with_product.T, total[first_square, second_square]]])

    def _in_parts(self, work: Callable[[np.ndarray], np.ndarray], persons: np.ndarray) -> np.ndarray:
        step = max(IN_CACHE // (len(self.tables.z) * self.tables.features.monomials[-1]), 16)
        parts = [persons[start : start + step] for start in range(0, len(persons), step)]
        return functools.reduce(np.add, in_parallel(work, parts))

    def _within(self, axis: int) -> np.ndarray:
        """Persons go in the order of their means, so that each part needs only a short run of nodes."""
        marginal, cells = self.marginals[axis], self.chunk.cells[axis]
        scores = np.ascontiguousarray(self.tables.scores[axis].transpose(1, 2, 0))  # [cell, input, node]
        n_inputs = scores.shape[1]

        def part(persons: np.ndarray) -> np.ndarray:
            weights = marginal[persons]
            used = np.flatnonzero(~(weights.max(axis=0) < NEGLIGIBLE))
            nodes = slice(used[0], used[-1] + 1)
            positions = n_inputs * cells[persons].T[:, None] + np.arange(n_inputs)[:, None]
            features = scores[..., nodes].reshape(len(scores) * n_inputs, -1).take(positions, axis=0)
            features = features.reshape(-1, weights[:, nodes].size)
            features *= np.sqrt(weights[:, nodes] * self.weights[persons, None]).ravel()
            return features @ features.T

        return self._in_parts(part, np.argsort(marginal @ self.tables.z))

    def _across(self, persons: np.ndarray) -> np.ndarray:
        """Of the first axis's features with the second's."""
        dense, shares = [], np.sqrt(self.weights[persons] / self.total[persons])
        for scores, cells, densities in zip(self.tables.scores, self.chunk.cells, self.densities):
            dense.append(scores.take(cells[persons], axis=1).reshape(len(scores), len(persons), -1))
            dense[-1] *= (densities[persons].T * shares)[:, :, None]
        first, second = dense
        spread = (self.tables.prior @ second.reshape(len(second), -1)).reshape(-1, second.shape[-1])
        return first.reshape(-1, first.shape[-1]).T @ spread


class Reduction(NamedTuple):
    """What is wanted of each chunk's posterior: derivatives by the slots, for each row or summed over its class."""

    of: Callable[[GridPosterior], list[np.ndarray]]
    by_class: bool = False
    order: int = GRADIENT  # of the tables that it needs


LOGLIKS = Reduction(lambda posterior: [posterior.loglik])
SCORES = Reduction(lambda posterior: [posterior.loglik, posterior.scores()])


def totals(curvature: str) -> Reduction:
    order = HESSIAN if curvature == "observed" else GRADIENT
    return Reduction(lambda posterior: posterior.totals(curvature), True, order)
