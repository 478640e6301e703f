"""Internal scaling: directions in which a step of 1 changes the persons' slots by one unit, in root mean square.

It is an exact linear reparameterisation, so neither the units of a covariate nor collinear terms trouble the optimiser.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from mnlfa_lang.data.compression import triangular_root
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.estimation.start import slot_units
from mnlfa_lang.ir.graph import components

ALIASED, ROUNDING = 1e-10, 1e-14
FEW_ENTRIES = 150  # for which finding the blocks costs more than it saves


class Geometry(NamedTuple):
    basis: np.ndarray  # [entry, direction]
    aliased: np.ndarray  # [entry, direction]: these change no slot at all
    slots: np.ndarray  # the slot of each row of `movement`
    movement: np.ndarray  # [row, direction], orthonormal
    lengths: np.ndarray  # by entry: scaled by these, the basis is orthogonal

    def coordinates(self) -> np.ndarray:
        """[direction, entry]: the inverse of `basis`."""
        dual = self.basis * self.lengths[:, None] ** 2
        return (dual / np.einsum("ed,ed->d", dual, self.basis)).T

    def distance(self, move: np.ndarray) -> float:
        """Of a change of the vector, in steps."""
        return float(np.linalg.norm(self.coordinates() @ move))


def geometry(likelihood: Likelihood, vector: np.ndarray, units: dict[str, float]) -> Geometry:
    rows = likelihood.rows
    terms = likelihood.terms(vector)
    root = triangular_root((np.nan_to_num(terms.design) * np.sqrt(rows.weights / rows.weights.sum())).T)
    scaled = np.nan_to_num(terms.along(np.eye(len(vector)))) / slot_units(likelihood, units)[terms.slots, None]
    movement = np.empty_like(scaled)
    roots: dict[bytes, np.ndarray] = {}
    for members in np.split(np.arange(len(scaled)), np.flatnonzero(np.diff(terms.slots)) + 1):
        columns = terms.columns[members]
        if columns.tobytes() not in roots:
            square = triangular_root(np.vstack([root[:, columns], np.zeros((len(columns),) * 2)]))
            # Rounding would join the blocks of groups that share no row.
            roots[columns.tobytes()] = square * (np.abs(square) > ROUNDING * np.linalg.norm(square, axis=0))
        movement[members] = roots[columns.tobytes()] @ scaled[members]
    lengths = np.linalg.norm(movement, axis=0)
    lengths[lengths == 0] = 1.0
    left, sizes, right = _blockwise_svd(movement / lengths)
    directions, moves = right / lengths[:, None], sizes > ALIASED
    return Geometry(directions[:, moves] / sizes[moves], directions[:, ~moves], terms.slots, left[:, moves], lengths)


def _blockwise_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With a pair of vectors for each column. An item's parameters move only its own slots, so the blocks are small."""
    size = matrix.shape[1]
    blocks = [np.arange(size)]
    if size > FEW_ENTRIES:
        rows, columns = np.divmod(np.flatnonzero(matrix != 0), size)
        neighbours = np.flatnonzero(np.diff(rows) == 0)
        pairs = np.unique(columns[neighbours] * size + columns[neighbours + 1])
        blocks = [np.array(each) for each in components(range(size), zip(*np.divmod(pairs, size)))]
    left, sizes, right = np.zeros(matrix.shape), np.zeros(size), np.zeros((size, size))
    moved, by_shape = np.ascontiguousarray((matrix != 0).T), defaultdict(list)
    for own in blocks:
        rows = np.flatnonzero(moved[own].any(axis=0))
        by_shape[len(rows), len(own)].append((rows, own))
    for (n_rows, n_columns), pairs_of_indices in by_shape.items():
        rows, own = (np.array(each) for each in zip(*pairs_of_indices))
        vectors, values, across = np.linalg.svd(
            matrix[rows[:, :, None], own[:, None]], full_matrices=n_rows < n_columns
        )
        kept = own[:, : values.shape[1]]
        left[rows[:, :, None], kept[:, None]], sizes[kept] = vectors[..., : values.shape[1]], values
        right[own[:, :, None], own[:, None]] = across.swapaxes(1, 2)
    return left, sizes, right
