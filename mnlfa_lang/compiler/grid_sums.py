"""The sums over persons on a grid that they share: Fisher's and Louis's identities as matrix products."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.devices import in_parallel
from mnlfa_lang.compiler.tables import Tables
from mnlfa_lang.data.compression import Rows

IN_CACHE = 300_000  # numbers
NEGLIGIBLE = 1e-11  # a node's posterior weight
LOWEST = -150.0  # logarithms are kept above it, as the smallest numbers are slow


class Axis(NamedTuple):
    """Its items and a last, made-up one, whose two scores are z and z^2 and whose response is always 0."""

    items: np.ndarray
    slots: np.ndarray  # [item, input]


class Chunk:
    """Rows with the same slots. `cells` [person, item] are positions in an axis's flattened table."""

    def __init__(self, rows: Rows, members: np.ndarray, axes: list[Axis], n_categories: int, keep: bool) -> None:
        self.members, self.weights, self.size = members, rows.weights[members], n_categories + 1
        self._responses, self._axes, self._keep = rows.responses, axes, keep
        self._kept: list[tuple[np.ndarray, np.ndarray]] = []

    def coded(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each axis, the cells and their indicators [person, cell]."""
        if self._kept:
            return self._kept
        codes, found = np.nan_to_num(self._responses[:, self.members], nan=self.size - 1).astype(np.intp), []
        for axis in self._axes:
            cells = np.vstack([codes[axis.items], 0 * codes[0]]).T + self.size * np.arange(len(axis.items) + 1)
            indicators = np.zeros((len(cells), cells.shape[1] * self.size))
            np.put_along_axis(indicators, cells, 1.0, axis=1)
            found.append((np.ascontiguousarray(cells), indicators))
        self._kept = found if self._keep else []
        return found


class Tabulated:
    """One set of slots, tabulated. A feature is an input's score on some axis, or the product of the two axes' z."""

    def __init__(self, tables: Tables, axes: list[Axis], z: np.ndarray, spacing: float, n_slots: int) -> None:
        self.z, self.tables, self.axes, self.n_slots = z, tables, axes, n_slots
        (values, scores, *_), coefficients = tables.items, tables.prior[0]
        self.values, self.scores = [], []
        for axis in axes:
            own = [np.zeros((len(z), len(axis.slots), *each.shape[2:])) for each in (values, scores)]
            own[0][:, :-1], own[1][:, :-1] = values.take(axis.items, axis=1), scores.take(axis.items, axis=1)
            own[1][:, -1, 0, 0], own[1][:, -1, 0, 1] = z, z**2
            if len(axes) == 1:
                own[0][:, -1, 0] = coefficients[0] + coefficients[1] * z + coefficients[2] * z**2 + np.log(spacing)
            self.values.append(own[0].reshape(len(z), -1))
            self.scores.append(own[1].reshape(len(z), -1, scores.shape[-1]))
        if len(axes) == 2:
            first, second = (coefficients[at] * z + coefficients[at + 1] * z**2 for at in (1, 3))
            log_prior = coefficients[0] + first[:, None] + second + coefficients[5] * np.outer(z, z)
            self.prior = np.exp(np.maximum(log_prior, LOWEST)) * spacing**2
        self.possible = bool(np.isfinite(values).all() and np.isfinite(coefficients).all())

    @functools.cached_property
    def to_slots(self) -> np.ndarray:
        """[feature, slot]. The scores by the slots are the features times this, plus `constant`."""
        places = np.concatenate([*(axis.slots.ravel() for axis in self.axes), [-1] * (len(self.axes) - 1)]).astype(int)
        matrix = np.zeros((len(places), self.n_slots + 1))
        matrix[np.arange(len(places)), places] = 1.0
        matrix[self.monomials, : self.tables.prior[1].shape[1]] = self.tables.prior[1][1:]
        return matrix[:, :-1]

    @functools.cached_property
    def constant(self) -> np.ndarray:
        found = np.zeros(self.n_slots)
        found[: self.tables.prior[1].shape[1]] = self.tables.prior[1][0]
        return found

    @functools.cached_property
    def monomials(self) -> list[int]:
        """Their positions among the features."""
        ends, width = list(itertools.accumulate(axis.slots.size for axis in self.axes)), self.axes[0].slots.shape[1]
        return [*(end - width + power for end in ends for power in (0, 1)), *ends[1:]]


class Posterior:
    """Of one chunk. `marginals` are each axis's weights [person, node]."""

    def __init__(self, chunk: Chunk, own: Tabulated) -> None:
        self.own, self.weights = own, chunk.weights
        self.cells, self.indicators = zip(*chunk.coded())
        self.densities, self.loglik = [], np.zeros(len(chunk.weights))
        for indicators, values in zip(self.indicators, own.values):
            logs = values @ indicators.T  # with persons last, the maximum vectorises
            logs -= (peak := logs.max(axis=0))
            self.densities.append(np.exp(np.maximum(logs, LOWEST, out=logs), out=logs).T)
            self.loglik += peak
        self.marginals = self._joint(1.0)
        self.total = self.marginals[0].sum(axis=1)
        self.marginals = [each / self.total[:, None] for each in self.marginals]
        self.loglik += np.log(self.total)

    def _joint(self, factor: np.ndarray | float) -> list[np.ndarray]:
        """For each axis, the integrand summed over the other one, with both multiplied by a factor at their nodes."""
        if len(self.densities) == 1:
            return self.densities
        first, second = (each * factor for each in self.densities)
        return [first * (self.own.prior @ second.T).T, second * (self.own.prior.T @ first.T).T]

    @functools.cached_property
    def by_product(self) -> list[np.ndarray]:
        """The marginals, weighted by the product of the two z."""
        return [each / self.total[:, None] for each in self._joint(self.own.z)]

    def unevenness(self) -> np.ndarray:
        signs = 1.0 - 2 * (np.arange(len(self.own.z)) % 2)
        found = [np.abs(each @ signs) for each in self.marginals]
        if len(found) == 2:  # a narrow ridge along a diagonal
            found.append(np.abs(self._joint(signs)[0].sum(axis=1)) / self.total)
        return np.where(self.total > np.exp(LOWEST / 2), functools.reduce(np.maximum, found), np.inf)

    def at_the_edge(self) -> float:
        return max(max(each[:, 0].max(), each[:, -1].max()) for each in self.marginals)

    def counts(self, by_node: list[np.ndarray]) -> list[np.ndarray]:
        """For each axis, [node, cell]."""
        return [(each.T * self.weights) @ indicators for each, indicators in zip(by_node, self.indicators)]

    def feature_sums(self, counts: list[np.ndarray]) -> np.ndarray:
        by_cell = [np.matmul(own.T[:, None], scores.swapaxes(0, 1)) for own, scores in zip(counts, self.own.scores)]
        by_item = [each.reshape(len(axis.slots), -1, each.shape[-1]) for each, axis in zip(by_cell, self.own.axes)]
        return np.concatenate([each.sum(axis=1).ravel() for each in by_item])

    def features(self) -> np.ndarray:
        """Each person's posterior means [person, feature]."""
        found = []
        for weights, scores, cells in zip(self.marginals, self.own.scores, self.cells):
            by_cell = (weights @ scores.reshape(len(scores), -1)).reshape(-1, scores.shape[-1])
            own = cells + scores.shape[1] * np.arange(len(cells))[:, None]
            found.append(by_cell.take(own, axis=0).reshape(len(cells), -1))
        return np.hstack([*found, *([self.by_product[0].sum(axis=1, keepdims=True)] if len(found) == 2 else [])])

    def products(self) -> np.ndarray:
        """The weighted sum of the features' expected products."""
        within = [self._within(axis) for axis in range(len(self.marginals))]
        if len(within) == 1:
            return within[0]
        across = functools.reduce(np.add, in_parallel(self._across, self._parts(np.arange(len(self.weights)))))
        total = np.block([[within[0], across], [across.T, within[1]]])
        with_product = self.feature_sums(self.counts(self.by_product))[:, None]
        square = total[self.own.monomials[1], self.own.monomials[3]]
        return np.block([[total, with_product], [with_product.T, square]])

    def _parts(self, persons: np.ndarray) -> list[np.ndarray]:
        step = max(IN_CACHE // (len(self.own.z) * len(self.own.to_slots)), 16)
        return [persons[start : start + step] for start in range(0, len(persons), step)]

    def _within(self, axis: int) -> np.ndarray:
        """Persons go in the order of their means, so that each part needs only a short run of nodes."""
        marginal, cells = self.marginals[axis], self.cells[axis]
        scores = np.ascontiguousarray(self.own.scores[axis].transpose(1, 2, 0))  # [cell, input, node]
        n_inputs = scores.shape[1]

        def part(persons: np.ndarray) -> np.ndarray:
            weights = marginal[persons]
            used = np.flatnonzero(weights.max(axis=0) > NEGLIGIBLE)
            nodes = slice(used[0], used[-1] + 1)
            positions = n_inputs * cells[persons].T[:, None] + np.arange(n_inputs)[:, None]
            features = scores[..., nodes].reshape(len(scores) * n_inputs, -1).take(positions, axis=0)
            features = features.reshape(-1, weights[:, nodes].size)
            features *= np.sqrt(weights[:, nodes] * self.weights[persons, None]).ravel()
            return features @ features.T

        return functools.reduce(np.add, in_parallel(part, self._parts(np.argsort(marginal @ self.own.z))))

    def _across(self, persons: np.ndarray) -> np.ndarray:
        """Of the first axis's features with the second's."""
        dense, shares = [], np.sqrt(self.weights[persons] / self.total[persons])
        for scores, cells, densities in zip(self.own.scores, self.cells, self.densities):
            dense.append(scores.take(cells[persons], axis=1).reshape(len(scores), len(persons), -1))
            dense[-1] *= (densities[persons].T * shares)[:, :, None]
        first, second = dense
        spread = (self.own.prior @ second.reshape(len(second), -1)).reshape(-1, second.shape[-1])
        return first.reshape(-1, first.shape[-1]).T @ spread


def person_scores(posterior: Posterior) -> np.ndarray:
    """[person, slot]"""
    return posterior.features() @ posterior.own.to_slots + posterior.own.constant


def weighted_sums(posterior: Posterior, curvature: str) -> list[np.ndarray]:
    """The log-likelihood, the gradient, and any Hessian or negated outer product, by the slots."""
    own, weights = posterior.own, posterior.weights
    counts = posterior.counts(posterior.marginals)
    features = posterior.feature_sums(counts)
    if len(counts) == 2:
        features = np.append(features, weights @ posterior.by_product[0].sum(axis=1))
    found = [posterior.loglik @ weights, features @ own.to_slots + weights.sum() * own.constant]
    if curvature == "outer":
        scores = person_scores(posterior) * np.sqrt(weights)[:, None]
        found.append(-scores.T @ scores)
    elif curvature == "observed":
        means = posterior.features() * np.sqrt(weights)[:, None]
        hessian = np.pad(own.to_slots.T @ (posterior.products() - means.T @ means) @ own.to_slots, (0, 1))
        of_prior = np.tensordot([weights.sum(), *features[own.monomials]], own.tables.prior[2], 1)
        hessian[: len(of_prior), : len(of_prior)] += of_prior
        for axis, by_cell in zip(own.axes, counts):
            by_item = by_cell.reshape(len(by_cell), len(axis.slots), -1)[:, :-1]
            blocks = np.einsum("njc,njcik->jik", by_item, own.tables.items[2][:, axis.items])
            hessian[axis.slots[:-1, :, None], axis.slots[:-1, None]] += blocks
        found.append(hessian[:-1, :-1])
    return found
