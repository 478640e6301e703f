"""The directions in which a model's vector can move, and which of its entries the data determine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from mnlfa_lang.data.compression import independent_columns, triangular_root
from mnlfa_lang.engine.likelihood import Curvature, Evaluation, Likelihood
from mnlfa_lang.estimation.blocks.by_level import Along, Part
from mnlfa_lang.estimation.geometry import geometry
from mnlfa_lang.estimation.optimizers.definite import is_above
from mnlfa_lang.estimation.tuning import Flatness
from mnlfa_lang.ir.graph import adjacency

if TYPE_CHECKING:
    from scipy.sparse import csc_array


class Directions:
    """A `basis` [entry, direction] at a vector, and its inverse, `coordinates`.

    Where the likelihood is split into `parts`, they cover only the shared entries, whose `level_of` is -1.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        vector: np.ndarray,
        units: dict[str, float],
        parts: list[Part],
        level_of: np.ndarray,
    ) -> None:
        self._likelihood, self._vector, self._units = likelihood, vector, units
        self._parts, self._level_of = parts, level_of
        shared = likelihood.restricted(slice(None), level_of < 0) if parts else (likelihood, np.arange(len(vector)))
        self.basis, self.coordinates = self._of(*shared)

    def along(self, basis: csc_array) -> Along:
        return Along(self._likelihood, basis, self._parts, self._level_of)

    def determined(self, entries: np.ndarray, point: Callable[[Curvature], Evaluation]) -> set[int]:
        """The entries about which the data say something that those before them do not. `point` is along `basis`."""
        if self._parts:
            moving, information = self._information_by_level(entries)
        else:
            moving = independent_columns(self.coordinates[:, entries])
            axes = np.linalg.qr(self.coordinates[:, entries[moving]]).Q
            information = axes.T @ point(self._likelihood.positive_curvature).information @ axes
        floor = Flatness.ridge * max(self._likelihood.sample.n_obs, Flatness.min_rows)
        return set(entries[moving][_informative(information, floor)].tolist())

    def _of(self, own: Likelihood, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A basis [entry, direction] for a likelihood of some of the vector's entries, and its inverse."""
        shape = geometry(own, self._vector[entries], self._units)
        basis, coordinates = np.zeros((2, len(self._vector), shape.basis.shape[1]))
        basis[entries], coordinates[entries] = shape.basis, shape.coordinates().T
        return basis, coordinates.T

    def _information_by_level(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which entries move anything new, and the information along those, orthonormalised in turn in each level."""
        from scipy.sparse import block_diag, eye_array

        places, inverses = [], []
        for level, members in adjacency(zip(self._level_of[entries].tolist(), range(len(entries)))).items():
            columns = (self.coordinates if level < 0 else self._coordinates_in(level))[:, entries[members]]
            moves = independent_columns(columns)
            places += np.array(members)[moves].tolist()
            inverses.append(np.linalg.inv(triangular_root(columns[:, moves])))
        basis = eye_array(len(self._vector), format="csc")[:, entries[places]] @ block_diag(inverses)
        along = self.along(basis.tocsc()[:, np.argsort(places)])
        information = along.derivatives(self._vector, self._likelihood.positive_curvature)[1]
        return np.isin(np.arange(len(entries)), places), information.dense()

    def _coordinates_in(self, level: int) -> np.ndarray:
        """As `coordinates`, for one level's own entries."""
        part, weights = self._parts[level], self._likelihood.sample.weights
        own, entries = part.likelihood.restricted(slice(None), self._level_of[part.entries] == level)
        if not len(entries):
            return np.zeros((1, len(self._vector)))
        share = weights[part.persons].sum() / weights.sum()
        return np.sqrt(share) * self._of(own, part.entries[entries])[1]


def _informative(information: np.ndarray, floor: float) -> np.ndarray:
    """Which directions have information left after those before them."""
    if (is_full := is_above(information, floor)) or len(information) == 1:
        return np.full(len(information), is_full)
    half = len(information) // 2
    first = _informative(information[:half, :half], floor)
    kept = np.flatnonzero(first)
    across = information[kept, half:]
    rest = information[half:, half:] - across.T @ np.linalg.solve(information[np.ix_(kept, kept)], across)
    return np.r_[first, _informative(rest, floor)]
