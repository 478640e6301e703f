"""The sums over persons on a grid that they share, as matrix products: the NumPy half of the shared grid.

They know no model: they take posterior expectations of the tables, as `cells.py` arranges them.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mnlfa_lang.engine.low_rank import REMAINDER
from mnlfa_lang.engine.quadrature.cells import LOWEST, Chunk, ClassTables

IN_CACHE = 150_000  # numbers
SINGLE_RANGE = 1e6  # of scores whose products single precision can hold
NEGLIGIBLE = 1e-11  # a node's posterior weight
# A series for the scores' covariance is tried from so many items, and its last term is at most this share of the first.
ITEMS_FOR_SERIES, MAX_TERMS, LAST_TERM = 40, 10, 1e-5


class GridPosterior:
    """Of one chunk. `marginals` are each axis's weights [node, person]. Impossible slots give NaN throughout."""

    def __init__(self, chunk: Chunk, tables: ClassTables) -> None:
        self.chunk, self.tables, self.weights = chunk, tables, chunk.weights
        self.densities, self.loglik = [], np.zeros(len(chunk.weights))
        for dummies, values in zip(chunk.dummies, tables.values):
            logs = values @ dummies
            logs -= (peak := logs.max(axis=0))
            self.densities.append(np.exp(np.maximum(logs, LOWEST, out=logs), out=logs))
            self.loglik += peak
        self.two_axes = len(self.densities) == 2
        joint = self._joint(1.0) if self.two_axes else self.densities
        self.total = joint[0].sum(axis=0)
        self.marginals = [each * (1 / self.total) for each in joint]
        self.loglik += np.log(self.total)

    def _joint(self, factor: np.ndarray | float) -> list[np.ndarray]:
        """For each axis, the integrand summed over the other one, with both multiplied by a factor at their nodes."""
        first, second = (each * np.reshape(factor, (-1, 1)) for each in self.densities)
        return [first * (self.tables.prior @ second), second * (self.tables.prior.T @ first)]

    @functools.cached_property
    def by_product(self) -> list[np.ndarray]:
        """With two axes, the marginals weighted by the product of the two z."""
        return [each / self.total for each in self._joint(self.tables.z)] if self.two_axes else []

    def odd_even_gaps(self) -> np.ndarray:
        """By person, how far the odd nodes' share of the integral is from the even ones'."""
        signs = 1.0 - 2 * (np.arange(len(self.tables.z)) % 2)
        found = [np.abs(signs @ each) for each in self.marginals]
        if self.two_axes:  # a narrow ridge along a diagonal
            found.append(np.abs(self._joint(signs)[0].sum(axis=0)) / self.total)
        return np.where(self.total < np.exp(LOWEST / 2), np.inf, functools.reduce(np.maximum, found))

    def outermost_weight(self) -> float:
        return max(each[[0, -1]].max() for each in self.marginals)

    def scores(self) -> np.ndarray:
        """[slot, person], by Fisher's identity."""
        return self.tables.to_slots(self._means(), 1.0)

    def sums(self, curvature: str) -> list[np.ndarray]:
        """What `totals` needs, in parts that add up over chunks. The last is the curvature's share of the rows."""
        of_product = np.array([each.sum(axis=0) @ self.weights for each in self.by_product[:1]])
        found = [self.loglik @ self.weights, of_product, *self._by_column(self.marginals)]
        if curvature == "outer":
            scores = self.scores() * np.sqrt(self.weights)
            return [*found, scores @ scores.T]
        return [*found, self._covariance() if curvature == "observed" else np.zeros(0)]

    def _by_column(self, by_node: list[np.ndarray]) -> list[np.ndarray]:
        """For each axis, the weighted sums [node, column]."""
        return [(each * self.weights) @ dummies.T for each, dummies in zip(by_node, self.chunk.dummies)]

    def _runs(self, axis: int, size: int) -> Iterator[tuple[np.ndarray, slice]]:
        """Persons in the order of their means, so that each few need only a short run of nodes.

        `size` is the count of numbers that each person's work takes.
        """
        marginal, step = self.marginals[axis], max(IN_CACHE // size, 16)
        if marginal.shape[1] <= step:
            yield np.arange(marginal.shape[1]), slice(None)
            return
        order = np.argsort(self.tables.z @ marginal)
        for persons in np.array_split(order, -(-len(order) // step)):
            used = np.flatnonzero(~(marginal[:, persons].max(axis=1) < NEGLIGIBLE))
            yield persons, slice(used[0], used[-1] + 1)

    def _expectation(self, axis: int, persons: np.ndarray, nodes: slice) -> Callable[[np.ndarray], np.ndarray]:
        """From weights [node, person] to the sums of these persons' features with them, [feature, person]."""
        scores, rows = self.tables.distinct_scores[axis]
        cells = self.chunk.cells[axis].take(persons, axis=1)
        positions = (rows * len(persons)).take(cells, axis=1).swapaxes(0, 1) + np.arange(len(persons))
        positions = positions.reshape(-1, len(persons))
        return lambda weights: (np.asarray(scores[:, nodes], weights.dtype) @ weights).take(positions, mode="wrap")

    def _means(self) -> np.ndarray:
        """Each person's posterior means [feature, person]."""
        found = []
        for axis, (scores, _) in enumerate(self.tables.distinct_scores):
            runs = list(self._runs(axis, len(scores)))
            parts = [self._expectation(axis, *run)(self.marginals[axis][run[1], run[0]]) for run in runs]
            order = np.concatenate([persons for persons, _ in runs])
            found.append(np.hstack(parts).take(np.argsort(order), axis=1) if len(runs) > 1 else parts[0])
        return np.vstack([*found, *(each.sum(axis=0) for each in self.by_product[:1])])

    def _covariance(self) -> np.ndarray:
        """The weighted sum of the features' posterior covariance matrices."""
        long = not self.two_axes and len(self.chunk.cells[0]) > ITEMS_FOR_SERIES
        if long and (found := self._series()) is not None:
            return found
        means = self._means() * np.sqrt(self.weights)
        return self._products() - means @ means.T

    def _series(self) -> np.ndarray | None:
        """The same from the features' coefficients on each posterior's orthonormal polynomials. None if it is slow.

        Over a narrow posterior a score is nearly straight, so a few terms stand for all the nodes, and all but the
        first are small enough for single precision.
        """
        firsts, others, sizes = [], [], np.abs(self.tables.distinct_scores[0][0][1:]).max(axis=1)
        if not 1 / SINGLE_RANGE < sizes.min() <= sizes.max() < SINGLE_RANGE:
            return None
        for persons, nodes in self._runs(0, len(self.tables.distinct_scores[0][0])):
            weights, expect = self.marginals[0][nodes, persons], self._expectation(0, persons, nodes)
            scaled, polynomials = weights * np.sqrt(self.weights[persons]), orthonormal(self.tables.z[nodes], weights)
            firsts.append(expect(scaled * next(polynomials)))
            whole, share = np.vdot(firsts[-1], firsts[-1]), 1.0
            for polynomial in itertools.islice(polynomials, MAX_TERMS):
                terms = scaled * polynomial
                others.append(expect(np.where(np.abs(terms) < NEGLIGIBLE, 0.0, terms).astype(np.float32)))
                before, share = share, np.vdot(others[-1], others[-1]) / whole
                if share < LAST_TERM and share**2 < REMAINDER * (before - share):  # if it goes on as it has
                    break
            else:
                return None
        first, rest = np.hstack(firsts), np.hstack(others)
        return first @ first.T + rest @ rest.T

    def _products(self) -> np.ndarray:
        """The weighted sum of the features' expected products."""
        within = [self._within(axis) for axis in range(len(self.marginals))]
        if not self.two_axes:
            return within[0]
        across = functools.reduce(
            np.add, (self._across(*run) for run in self._runs(0, self.tables.scores[0].size // 2))
        )
        total = np.block([[within[0], across], [across.T, within[1]]])
        with_product = self.tables.summed_scores(self._by_column(self.by_product))[:, None]
        _, first_square, _, second_square, _ = self.tables.features.monomials
        return np.block([[total, with_product], [with_product.T, total[first_square, second_square]]])

    def _within(self, axis: int) -> np.ndarray:
        scores, cells, total = self.tables.scores[axis], self.chunk.cells[axis], np.zeros(())
        n_inputs = scores.shape[1]
        for persons, nodes in self._runs(axis, scores[0].size * len(cells) // 2):
            weights = self.marginals[axis][nodes, persons].T * self.weights[persons, None]
            positions = n_inputs * cells[:, None, persons] + np.arange(n_inputs)[:, None]
            features = scores[..., nodes].reshape(len(scores) * n_inputs, -1).take(positions, axis=0)
            features = features.reshape(-1, weights.size)
            features *= np.sqrt(weights).ravel()
            total = total + features @ features.T
        return total

    def _across(self, persons: np.ndarray, nodes: slice) -> np.ndarray:
        """Of the first axis's features, on a run of its nodes, with the second's."""
        dense, shares = [], np.sqrt(self.weights[persons] / self.total[persons])
        for scores, cells, densities, used in zip(
            self.tables.scores, self.chunk.cells, self.densities, (nodes, slice(None))
        ):
            positions = scores.shape[1] * cells[:, None, persons] + np.arange(scores.shape[1])[:, None]
            dense.append(scores[..., used].reshape(len(scores) * scores.shape[1], -1).take(positions, axis=0))
            dense[-1] *= (densities[used, persons] * shares).T
        first, second = dense
        spread = second.reshape(-1, second.shape[-1]) @ self.tables.prior[nodes].T
        size = len(persons) * first.shape[-1]
        return first.reshape(-1, size) @ spread.reshape(-1, size).T


def orthonormal(z: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
    """Each person's polynomials [node, person] from degree 1 up, by Stieltjes's recurrence."""
    before, present, length = np.zeros(()), np.ones_like(weights), np.zeros(())
    while True:
        following = (z[:, None] - z @ (weights * present**2)) * present - length * before
        length = np.sqrt((weights * following**2).sum(axis=0))
        before, present = present, following / length
        yield present


def _totals(curvature: str, tables: ClassTables, sums: list[np.ndarray]) -> list[np.ndarray]:
    """The weighted sums of the log-likelihood, the gradient, and any Hessian or negated outer product."""
    loglik, of_product, *by_column, second = sums
    weight, by_feature = by_column[0][:, -1].sum(), np.append(tables.summed_scores(by_column), of_product)
    found = [loglik, tables.to_slots(by_feature[:, None], weight)[:, 0]]
    if curvature == "outer":
        found.append(-second)
    elif curvature == "observed":  # Louis's identity: the scores' covariance plus the expected curvature
        hessian = tables.to_slots(tables.to_slots(second).T)
        tables.add_curvatures(hessian, by_column)
        of_prior = np.tensordot([weight, *by_feature[tables.features.monomials]], tables.prior_curvature, 1)
        hessian[: len(of_prior), : len(of_prior)] += of_prior
        found.append(hessian)
    return found


class Reduction(NamedTuple):
    """What is wanted `of` each chunk's posterior: derivatives by the slots for each row, or sums over the rows.

    `by_class` takes a class's sums to its derivatives.
    """

    of: Callable[[GridPosterior], list[np.ndarray]]
    by_class: Callable[[ClassTables, list[np.ndarray]], list[np.ndarray]] | None = None


LOGLIKS = Reduction(lambda posterior: [posterior.loglik])
SCORES = Reduction(lambda posterior: [posterior.loglik, posterior.scores()])


def totals(curvature: str) -> Reduction:
    return Reduction(lambda posterior: posterior.sums(curvature), functools.partial(_totals, curvature))
