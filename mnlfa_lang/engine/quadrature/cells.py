"""The responses and a class's tables, arranged for the matrix products of a shared grid.

A *cell* is an item's category. A *feature* is the score of an item's input, or a monomial of z, in which the prior's
scores are linear. So that z and z^2 need no code of their own, each axis has a last, made-up item with those two
scores, to which everyone gives the response 0.
"""

import functools

import numpy as np

from mnlfa_lang.compiler.structure import Structure
from mnlfa_lang.data.compression import Rows
from mnlfa_lang.engine.kernels.factored import positions
from mnlfa_lang.engine.quadrature.tables import item_curvatures, item_tables

LOWEST = -150.0  # logarithms are kept above it, as the smallest numbers are slow


class DummyCoding:
    """Of one axis's items: a column for each cell that can occur but an item's first, and a last one of ones."""

    def __init__(self, n_categories: np.ndarray, incomplete: np.ndarray, n_cells: int) -> None:
        categories = np.arange(n_cells)
        can_occur = (categories < n_categories[:, None]) | ((categories == n_cells - 1) & incomplete[:, None])
        self.items, self.categories = np.nonzero(can_occur & (categories > 0))
        self.cells, self.n_cells, self.n_items = self.items * n_cells + self.categories, n_cells, len(can_occur) + 1

    def columns(self, codes: np.ndarray) -> np.ndarray:
        """[item, person] to [column, person]."""
        found = np.ones((len(self.cells) + 1, codes.shape[1]))
        found[:-1] = codes[self.items] == self.categories[:, None]
        return found

    def coefficients(self, values: np.ndarray) -> np.ndarray:
        """[node, cell] to the [node, column] whose product with a person's columns sums the values of their cells."""
        first = values[:, :: self.n_cells]
        return np.column_stack([values[:, self.cells] - first[:, self.items], first.sum(axis=1)])

    def counts(self, by_column: np.ndarray) -> np.ndarray:
        """Sums [node, column] to [item, category, node]."""
        found = np.zeros((self.n_items, self.n_cells, len(by_column)))
        found[self.items, self.categories] = by_column[:, :-1].T
        found[:, 0] = by_column[:, -1] - found.sum(axis=1)
        return found


class Features:
    """Where each axis's `items` are among the responses, and the `monomials` and the items' `slots` among features."""

    def __init__(self, structure: Structure, responses: np.ndarray) -> None:
        assert structure.quadrature
        self.structure, sets = structure, structure.quadrature.sets
        self.n_cells, width = max(each.n_categories for each in sets) + 1, max(each.n_inputs for each in sets)
        on_axis = np.array([axes[0] for each in sets for axes in each.axes])
        self.items = [np.flatnonzero(on_axis == axis) for axis in range(structure.quadrature.n_axes)]
        firsts = width * (np.argsort(np.concatenate(self.items)) + on_axis)
        by_set = zip(sets, np.split(firsts, np.cumsum([each.n_items for each in sets])))
        self.slots = np.concatenate([own + at for each, own in by_set for at in range(each.n_inputs)])
        ends = width * np.cumsum([len(each) + 1 for each in self.items])
        self.monomials = [*(end - width + power for end in ends for power in (0, 1)), *ends[1:]]
        sizes = np.repeat([each.n_categories for each in sets], [each.n_items for each in sets])
        incomplete = np.isnan(responses.sum(axis=1))
        self.codings = [DummyCoding(sizes[each], incomplete[each], self.n_cells) for each in self.items]


class Chunk:
    """Rows with the same slots. For each axis, their `cells` [item, person] and their `dummies` [column, person]."""

    def __init__(self, rows: Rows, members: np.ndarray, features: Features) -> None:
        self.members, self.weights, size = members, rows.weights[members], features.n_cells
        codes = np.fmin(rows.responses[:, members], size - 1).astype(np.int32)
        by_axis = [np.vstack([codes[items], 0 * codes[0]]) for items in features.items]
        self.cells = [each + size * np.arange(len(each), dtype=np.int32)[:, None] for each in by_axis]
        self.dummies = [coding.columns(each) for coding, each in zip(features.codings, by_axis)]


class ClassTables:
    """Of one class of rows. For each axis, `values` are [node, column] and `scores` [cell, input, node]."""

    def __init__(self, features: Features, slots: np.ndarray, z: np.ndarray, prior: list[np.ndarray]) -> None:
        def on_axis(table: np.ndarray, members: np.ndarray) -> np.ndarray:
            own = table.take([*members, 0], axis=0)
            own[-1] = 0.0
            return own.reshape(-1, *table.shape[2:])

        self.features, self.z, (log_prior, self.prior_scores, self.prior_curvature) = features, z, prior
        self.slots = np.ascontiguousarray(slots)
        items = item_tables(features.structure, self.slots, z)
        values, self.scores = ([on_axis(table, each) for each in features.items] for table in items)
        made_up, powers = -features.n_cells, np.array([z, z**2])
        for scores in self.scores:
            scores[made_up, :2] = powers
        on_first = log_prior[0] + log_prior[1:3] @ powers + len(self.scores) * np.log(z[1] - z[0])
        if len(self.scores) == 1:
            values[0][made_up] = on_first
        else:
            on_both = on_first[:, None] + log_prior[3:5] @ powers + log_prior[5] * np.outer(z, z)
            self.prior = np.exp(np.maximum(on_both, LOWEST))
        self.values = [coding.coefficients(each.T) for coding, each in zip(features.codings, values)]

    @functools.cached_property
    def distinct_scores(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each axis, the scores that are not 0 [row, node] after one that is, and each one's row [input, cell]."""
        found = []
        for scores in self.scores:
            used = scores.any(axis=2)
            rows = (np.cumsum(used).reshape(used.shape) * used).T.copy()
            found.append((np.vstack([0 * self.z, scores[used]]), rows))
        return found

    def summed_scores(self, by_column: list[np.ndarray]) -> np.ndarray:
        """[feature], from each axis's sums [node, column]. The product of two axes is not among them."""
        found = []
        for coding, sums, scores in zip(self.features.codings, by_column, self.scores):
            counts = coding.counts(sums)
            found.append(np.einsum("icsn,icn->is", scores.reshape(*counts.shape[:2], -1, len(sums)), counts).ravel())
        return np.concatenate(found)

    def add_curvatures(self, hessian: np.ndarray, by_column: list[np.ndarray]) -> None:
        """The items' expected ones, from the same sums."""
        features = self.features
        by_axis = [coding.counts(sums)[:-1] for coding, sums in zip(features.codings, by_column)]
        counts = np.concatenate(by_axis)[np.argsort(np.concatenate(features.items))]
        entries = item_curvatures(features.structure, self.slots, self.z, counts)
        hessian[tuple(each[-len(entries) :] for each in positions(features.structure))] += entries

    def to_slots(self, values: np.ndarray, weight: float = 0.0) -> np.ndarray:
        """[feature, k] to [slot, k]. The prior's scores have a constant as well, which counts `weight` times."""
        of_prior = self.prior_scores[1:].T @ values[self.features.monomials] + weight * self.prior_scores[0, :, None]
        return np.vstack([of_prior, values[self.features.slots]])
