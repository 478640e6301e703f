"""One even grid for all rows with the same slots, on which each category's density is needed once at each node.

On an even grid the error falls exponentially with the spacing, and the difference between the odd and the even nodes
measures it (Trefethen and Weideman, 2014, "The exponentially convergent trapezoidal rule").
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.coefficients import Predictor
from mnlfa_lang.compiler.plan import EvenGrid
from mnlfa_lang.compiler.structure import Structure
from mnlfa_lang.compiler.tuning import SharedGrids, Sizes, Tolerances
from mnlfa_lang.data.compression import Rows, row_classes
from mnlfa_lang.engine.kernels.kernel import Derivatives
from mnlfa_lang.engine.quadrature.grid_sums import Chunk, ClassTables, Features, GridPosterior, Reduction
from mnlfa_lang.engine.quadrature.tables import can_tabulate, item_tables, prior_tables

ROWS_AT_ONCE = 1024


class OnGrid(NamedTuple):
    """What was found, on which grid, and about how large the error of the log-likelihood is at worst."""

    found: Derivatives
    rows: np.ndarray  # the first row of each class
    grid: EvenGrid
    error: float


def even_nodes(grid: EvenGrid, n_axes: int) -> np.ndarray:
    """In prior SDs from the prior mean, on every axis."""
    spacing = SharedGrids.spacings[n_axes][grid.fineness]
    count = int(2 * SharedGrids.reaches[grid.reach] / spacing) + 1
    return (np.arange(count) - (count - 1) / 2) * spacing


class SharedGrid:
    """The rows, sorted into classes with the same slots. Nothing in it changes once it is made."""

    def __init__(self, structure: Structure, rows: Rows, classes: np.ndarray) -> None:
        assert structure.quadrature
        self.structure, self.rows, self.features = structure, rows, Features(structure.quadrature)
        by_class = np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1])
        self.first_rows = np.array([each[0] for each in by_class])
        self._members = [np.array_split(each, -(-len(each) // ROWS_AT_ONCE)) for each in by_class]
        small = rows.responses.size * (self.features.n_cells - 1) < Sizes.kept
        self._kept = [list(self._chunks(at)) for at in range(len(by_class))] if small else None

    @classmethod
    def of(cls, structure: Structure, rows: Rows) -> SharedGrid | None:
        """None if the model does not allow it, or the rows are of too many classes."""
        if not can_tabulate(structure) or row_classes(rows.design[:, :ROWS_AT_ONCE]).max() >= SharedGrids.max_classes:
            return None
        classes = row_classes(rows.design)
        return cls(structure, rows, classes) if classes.max() < SharedGrids.max_classes else None

    def _chunks(self, at: int) -> Iterable[Chunk]:
        return (Chunk(self.rows, members, self.features) for members in self._members[at])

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
        found, error = list[np.ndarray](), 0.0
        for at, own in enumerate(slots.T):
            items = item_tables(self.structure, reduction.order, own, z)
            tables = ClassTables(self.features, z, items, [each[..., at] for each in priors])
            for chunk in self._kept[at] if self._kept else self._chunks(at):
                posterior = GridPosterior(chunk, tables)
                gaps = posterior.odd_even_gaps()
                error += np.fmax(chunk.weights @ gaps**2, 0.0)  # impossible slots are no fault of the grid
                if posterior.outermost_weight() > Tolerances.outermost_node and gaps.max() < Tolerances.odd_even_row:
                    return grid._replace(reach=grid.reach + 1)
                if gaps.max() >= Tolerances.odd_even_row or error > allowed:
                    return grid._replace(fineness=grid.fineness + 1)
                parts = reduction.of(posterior)
                found = found or [np.zeros((*[len(slots)] * order, size)) for order in range(len(parts))]
                for total, part in zip(found, parts):
                    total[..., at if reduction.by_class else chunk.members] += part
        return OnGrid(Derivatives(*found), self.first_rows, grid, float(error))
