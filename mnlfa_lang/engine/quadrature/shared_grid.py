"""One even grid for all rows with the same slots, on which each category's density is needed once at each node.

On an even grid the error falls exponentially with the spacing, and the difference between the odd and the even nodes
measures it (Trefethen and Weideman, 2014, "The exponentially convergent trapezoidal rule").
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.coefficients import Predictor
from mnlfa_lang.compiler.plan import EvenGrid
from mnlfa_lang.compiler.structure import Structure
from mnlfa_lang.compiler.tuning import SharedGrids, Sizes, Tolerances
from mnlfa_lang.data.compression import Rows, members_of, row_classes
from mnlfa_lang.engine.kernels.kernel import Derivatives
from mnlfa_lang.engine.quadrature.cells import Chunk, ClassTables, Features
from mnlfa_lang.engine.quadrature.grid_sums import GridPosterior, Reduction
from mnlfa_lang.engine.quadrature.tables import can_tabulate, prior_tables
from mnlfa_lang.engine.runtime.devices import in_parallel

ROWS_AT_ONCE = 1024
WORTH_THREADS = 10_000  # responses in a chunk; with fewer, threads only wait for the interpreter


class OnGrid(NamedTuple):
    """What was found, on which grid, and about how large the error of the log-likelihood is at worst."""

    found: Derivatives
    rows: np.ndarray  # the first row of each class
    grid: EvenGrid
    error: float


class _Part(NamedTuple):
    """What some rows give, with their share of the error."""

    values: list[np.ndarray]
    error: float

    def plus(self, other: _Part) -> _Part:
        return _Part(list(map(np.add, self.values, other.values)), self.error + other.error)


def even_nodes(grid: EvenGrid, n_axes: int) -> np.ndarray:
    """In prior SDs from the prior mean, on every axis."""
    spacing = SharedGrids.spacings[n_axes][grid.fineness]
    count = int(2 * SharedGrids.reaches[grid.reach] / spacing) + 1
    return (np.arange(count) - (count - 1) / 2) * spacing


class SharedGrid:
    """The rows, sorted into classes with the same slots. Nothing in it depends on the parameters."""

    def __init__(self, structure: Structure, rows: Rows, classes: np.ndarray) -> None:
        self.structure, self.rows, self.features = structure, rows, Features(structure, rows.responses)
        by_class = members_of(classes)
        self.first_rows = np.array([each[0] for each in by_class])
        self._members = [np.array_split(each, _n_chunks(len(each))) for each in by_class]
        self._keeps = sum(len(each.cells) for each in self.features.codings) * len(classes) < Sizes.kept
        self._kept: dict[int, Chunk] = {}  # by first row

    @classmethod
    def of(cls, structure: Structure, rows: Rows) -> SharedGrid | None:
        """None if the model does not allow it, or the rows are of too many classes."""
        if not can_tabulate(structure) or row_classes(rows.design[:, :ROWS_AT_ONCE]).max() >= SharedGrids.max_classes:
            return None
        classes = row_classes(rows.design)
        return cls(structure, rows, classes) if classes.max() < SharedGrids.max_classes else None

    def _chunk(self, members: np.ndarray) -> Chunk:
        chunk = self._kept.get(members[0]) or Chunk(self.rows, members, self.features)
        return self._kept.setdefault(members[0], chunk) if self._keeps else chunk

    def integrate(self, grid: EvenGrid, predictor: Predictor, reduction: Reduction) -> OnGrid | None:
        """On the first grid from this one up that is accurate. None if there is none, as with a very steep item."""
        slots = predictor(self.rows.design[:, self.first_rows])
        priors, spacings = prior_tables(self.structure, slots), SharedGrids.spacings[len(self.features.items)]
        while grid.fineness < len(spacings) and grid.reach < len(SharedGrids.reaches):
            result = self._attempt(grid, slots, priors, reduction)
            if isinstance(result, OnGrid):
                return result
            grid = result
        return None

    def _attempt(
        self, grid: EvenGrid, slots: np.ndarray, priors: list[np.ndarray], reduction: Reduction
    ) -> OnGrid | EvenGrid:
        """The result, or as soon as some rows show that this grid will not do, the one to try next."""
        z, allowed = even_nodes(grid, len(self.features.items)), Tolerances.odd_even**2 * self.rows.weights.sum()
        size = len(self.first_rows if reduction.by_class else self.rows.weights)
        large = self.rows.responses.size > WORTH_THREADS * sum(map(len, self._members))
        by_class = large and len(self._members) >= len(self._members[0])
        each_class, each_chunk = in_parallel if by_class else map, in_parallel if large and not by_class else map

        def of_chunk(tables: ClassTables, members: np.ndarray) -> _Part | EvenGrid:
            posterior = GridPosterior(self._chunk(members), tables)
            gaps = posterior.odd_even_gaps()
            error = np.fmax(posterior.weights @ gaps**2, 0.0)  # impossible slots are no fault of the grid
            if posterior.outermost_weight() > Tolerances.outermost_node and gaps.max() < Tolerances.odd_even_row:
                return grid._replace(reach=grid.reach + 1)
            if gaps.max() >= Tolerances.odd_even_row or error > allowed:
                return grid._replace(fineness=grid.fineness + 1)
            return _Part(reduction.of(posterior), error)

        def of_class(at: int) -> _Part | EvenGrid:
            tables, parts = (
                ClassTables(self.features, slots[:, at], z, [each[..., at] for each in priors]),
                list[_Part](),
            )
            for part in each_chunk(functools.partial(of_chunk, tables), self._members[at]):
                if isinstance(part, EvenGrid):
                    return part
                parts = [part.plus(parts[0])] if parts and reduction.by_class else [*parts, part]
            if reduction.by_class:
                return parts[0]._replace(values=reduction.by_class(tables, parts[0].values))
            values, errors = zip(*parts)
            return _Part([np.concatenate(each, axis=-1) for each in zip(*values)], sum(errors))

        found, error = list[np.ndarray](), 0.0
        for at, part in enumerate(each_class(of_class, range(len(self._members)))):
            if isinstance(part, EvenGrid):
                return part
            if (error := error + part.error) > allowed:
                return grid._replace(fineness=grid.fineness + 1)
            found = found or [np.empty((*[len(slots)] * order, size)) for order in range(len(part.values))]
            for total, values in zip(found, part.values):
                total[..., at if reduction.by_class else np.concatenate(self._members[at])] = values
        return OnGrid(Derivatives(*found), self.first_rows, grid, float(error))


def _n_chunks(n_rows: int) -> int:
    """An even number if there are several, so that threads end together."""
    return 1 if n_rows <= ROWS_AT_ONCE else 2 * -(-n_rows // (2 * ROWS_AT_ONCE))
