"""One even grid for all rows with the same slots, made as fine as each evaluation needs.

On an even grid the error falls exponentially with the spacing, and the difference between the odd and the even nodes
measures it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.grid_sums import Axis, Chunk, Posterior, Tabulated, person_scores, weighted_sums
from mnlfa_lang.compiler.kernel import GRADIENT, HESSIAN, Derivatives
from mnlfa_lang.compiler.structure import Structure
from mnlfa_lang.compiler.tables import can_tabulate, item_layout, tabulate
from mnlfa_lang.data.compression import Rows, row_classes

MAX_CLASSES = 64
ROWS_A_CLASS = 25  # on average; with fewer, each person's own nodes cost less
ROWS_AT_ONCE = 1024
KEPT = 4_000_000  # indicators
SPACINGS = {1: (0.3, 0.19, 0.135, 0.095, 0.063, 0.04), 2: (0.3, 0.22, 0.16, 0.11)}  # prior SDs, by axes
REACHES = (6.0, 8.0, 11.0)
# The odd nodes' sum against the even ones': the error is about its square at worst, and its fourth power mostly.
UNEVEN, VERY_UNEVEN, VERY_EVEN = 1.5e-3, 0.02, 1e-6
AT_THE_EDGE = 2e-5

Add = Callable[[Derivatives, int, Chunk, Posterior], None]


class Setting(NamedTuple):
    """Positions in SPACINGS and REACHES."""

    fineness: int = 0
    reach: int = 0


class SharedGrid:
    """Its methods return None where no affordable grid is fine enough, as with a very steep item.

    `serves`, `n_nodes` and `error` describe the last evaluation, and `setting` is where the next one starts.
    """

    def __init__(self, structure: Structure, rows: Rows, classes: np.ndarray, setting: Setting) -> None:
        self.structure, self.rows, self.total_weight = structure, rows, float(rows.weights.sum())
        on_axis, slots, n_categories = item_layout(structure)
        members = (np.flatnonzero(on_axis == axis) for axis in range(structure.gaussian.n_core))
        self.axes = [Axis(own, np.vstack([slots[own], np.full(slots.shape[1], -1)])) for own in members]
        self.setting, self.serves, self.n_nodes, self.error = setting, True, 0, 0.0
        keep, order = rows.responses.size * n_categories < KEPT, np.argsort(classes, kind="stable")
        by_class = np.split(order, np.cumsum(np.bincount(classes))[:-1])
        self.first_rows = np.array([each[0] for each in by_class])
        parts = (np.array_split(each, -(-len(each) // ROWS_AT_ONCE)) for each in by_class)
        self.chunks = [[Chunk(rows, part, self.axes, n_categories, keep) for part in each] for each in parts]

    @classmethod
    def if_worthwhile(cls, structure: Structure, rows: Rows) -> SharedGrid | None:
        if not can_tabulate(structure) or row_classes(rows.design[:, :ROWS_AT_ONCE]).max() >= MAX_CLASSES:
            return None
        classes = row_classes(rows.design)
        worthwhile = classes.max() < min(MAX_CLASSES, max(rows.weights.sum() / ROWS_A_CLASS, 1))
        return cls(structure, rows, classes, Setting()) if worthwhile else None

    def for_rows(self, rows: Rows) -> SharedGrid | None:
        """For others of the same people."""
        classes = row_classes(rows.design)
        return SharedGrid(self.structure, rows, classes, self.setting) if classes.max() < MAX_CLASSES else None

    def sums(self, slots: np.ndarray, curvature: str) -> Derivatives | None:
        """By class, from their slots [slot, class]. The outer product comes negated, in place of the Hessian."""

        def add(found: Derivatives, at: int, chunk: Chunk, posterior: Posterior) -> None:
            for total, part in zip(found, weighted_sums(posterior, curvature)):
                total[..., at] += part

        shapes = [(len(slots),) * order + (len(self.chunks),) for order in range(2 + (curvature != "none"))]
        return self._settled(slots, HESSIAN if curvature == "observed" else GRADIENT, shapes, add)

    def by_row(self, slots: np.ndarray, scores: bool) -> Derivatives | None:
        def add(found: Derivatives, at: int, chunk: Chunk, posterior: Posterior) -> None:
            found.loglik[chunk.members] = posterior.loglik
            if scores:
                found.gradient[:, chunk.members] = person_scores(posterior).T

        shapes = [(len(slots),) * order + (len(self.rows.weights),) for order in range(1 + scores)]
        return self._settled(slots, GRADIENT, shapes, add)

    def _settled(self, slots: np.ndarray, order: int, shapes: list[tuple[int, ...]], add: Add) -> Derivatives | None:
        setting = self.setting
        while setting.fineness < len(SPACINGS[len(self.axes)]) and setting.reach < len(REACHES):
            self.setting, found = setting, Derivatives(*map(np.zeros, shapes))
            if (wanted := self._attempt(setting, slots, order, found, add)) is None:
                self.serves = True
                return found
            setting = wanted
        self.serves = False
        return None

    def _attempt(self, setting: Setting, slots: np.ndarray, order: int, found: Derivatives, add: Add) -> Setting | None:
        """Fills `found`, or stops and returns the setting to try next."""
        spacing, squares = SPACINGS[len(self.axes)][setting.fineness], 0.0
        count = int(2 * REACHES[setting.reach] / spacing) + 1
        z = (np.arange(count) - (count - 1) / 2) * spacing
        for at, chunks in enumerate(self.chunks):
            tables = tabulate(self.structure, order, np.ascontiguousarray(slots[:, at]), z)
            own = Tabulated(tables, self.axes, z, spacing, len(slots))
            if not own.possible:
                found.loglik[:] = np.nan
                return None
            for chunk in chunks:
                unevenness = (posterior := Posterior(chunk, own)).unevenness()
                squares += chunk.weights @ unevenness**2
                if posterior.at_the_edge() > AT_THE_EDGE and unevenness.max() < VERY_UNEVEN:
                    return setting._replace(reach=setting.reach + 1)
                if not unevenness.max() < VERY_UNEVEN or squares > UNEVEN**2 * self.total_weight:
                    return setting._replace(fineness=setting.fineness + 1)
                add(found, at, chunk, posterior)
        self.n_nodes, self.error = count, float(squares)
        if squares < VERY_EVEN**2 * self.total_weight:
            self.setting = setting._replace(fineness=max(setting.fineness - 1, 0))
        return None
