"""Symmetric block-arrow matrices: each block's coordinates meet only each other and those of the border.

They are solved by eliminating the blocks, at a cost that is linear in their number. A dense matrix has no blocks.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mnlfa_lang.engine.contraction import absolute
from mnlfa_lang.engine.runtime.runner import lapack
from mnlfa_lang.estimation.optimizers.definite import is_above


@dataclass(frozen=True)
class Arrow:
    """`border` and `blocks` are ascending coordinates."""

    border: np.ndarray
    blocks: list[np.ndarray]
    edge: np.ndarray  # the border's whole columns
    inner: list[np.ndarray]  # each block's square

    def __len__(self) -> int:
        return len(self.edge)

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        if not self.blocks:
            return self.edge @ values
        found = self.edge @ values[self.border]
        for own, square in zip(self.blocks, self.inner):
            found[own] += square @ values[own]
        found[self.border] = self.edge.T @ values
        return found

    def diagonal(self) -> np.ndarray:
        found = np.empty(len(self))
        found[self.border] = self.edge[self.border, np.arange(len(self.border))]
        for own, square in zip(self.blocks, self.inner):
            found[own] = np.diag(square)
        return found

    def dense(self) -> np.ndarray:
        found = np.zeros((len(self), len(self)))
        found[:, self.border], found[self.border] = self.edge, self.edge.T
        for own, square in zip(self.blocks, self.inner):
            found[np.ix_(own, own)] = square
        return found

    def among(self, chosen: np.ndarray) -> Arrow:
        """Its rows and columns where `chosen` is true."""
        places, in_border = np.cumsum(chosen) - 1, chosen[self.border]
        kept = [(own, square, chosen[own]) for own, square in zip(self.blocks, self.inner) if chosen[own].any()]
        return Arrow(
            places[self.border[in_border]],
            [places[own[within]] for own, _, within in kept],
            self.edge[np.ix_(chosen, in_border)],
            [square[np.ix_(within, within)] for _, square, within in kept],
        )

    def plus(self, diagonal: np.ndarray | float, root: np.ndarray | None = None) -> Arrow:
        """With a diagonal added, and root.T @ root for a `root` [row, coordinate] that is 0 outside the border."""
        diagonal = np.broadcast_to(diagonal, len(self))
        edge = self.edge.copy() if root is None else self.edge + root.T @ root[:, self.border]
        edge[self.border, np.arange(len(self.border))] += diagonal[self.border]
        inner = [square + np.diag(diagonal[own]) for own, square in zip(self.blocks, self.inner)]
        return replace(self, edge=edge, inner=inner)

    def halfway_to(self, other: Arrow) -> Arrow:
        inner = [(own + others) / 2 for own, others in zip(self.inner, other.inner)]
        return replace(self, edge=(self.edge + other.edge) / 2, inner=inner)

    def projected(self, left: np.ndarray, right: np.ndarray) -> Arrow:
        """P.T @ self @ P for P = I - left @ right, where `right` [row, coordinate] is 0 outside the border."""
        edge = self.edge - (self @ left) @ right[:, self.border]
        edge -= right.T @ (left.T @ edge)
        return replace(self, edge=edge)

    def turned_positive(self, trace: float) -> Arrow:
        """Negative curvature counts by its size, in the blocks and then in the border. Blocks need a `trace`."""
        turned = replace(self, edge=self.edge.copy(), inner=[absolute(square) for square in self.inner])
        rest = Elimination(turned.plus(trace)).rest
        turned.edge[self.border] += absolute(rest) - rest
        return turned

    def is_positive(self) -> bool:
        return all(is_above(square, 0.0) for square in self.inner) and is_above(Elimination(self).rest, 0.0)

    def solve(self, values: np.ndarray) -> np.ndarray:
        return Elimination(self).solve(values)


class Elimination:
    """An arrow as a normal distribution's precision: the border's, and each block's distribution given the border."""

    def __init__(self, arrow: Arrow) -> None:
        self.border, self.blocks, self._precisions = arrow.border, arrow.blocks, arrow.inner
        self.local = np.concatenate([np.zeros(0, int), *self.blocks])
        self.spreads = [np.linalg.inv(square) for square in arrow.inner]
        slopes = (-spread @ arrow.edge[own] for own, spread in zip(self.blocks, self.spreads))
        self.slopes = np.vstack([arrow.edge[:0], *slopes])  # [local, border]
        self.rest = arrow.edge[self.border] + arrow.edge[self.local].T @ self.slopes if self.blocks else arrow.edge

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        return lapack().dgetrf(self.rest)[:2]

    def on_border(self, values: np.ndarray) -> np.ndarray:
        return lapack().dgetrs(*self._factors, values)[0] if values.size else values

    def solve(self, values: np.ndarray) -> np.ndarray:
        found = self._following(self.on_border(values[self.border] + self.slopes.T @ values[self.local]))
        for own, spread in zip(self.blocks, self.spreads):
            found[own] += spread @ values[own]
        return found

    def correlated(self, noise: np.ndarray) -> np.ndarray:
        """From independent standard normal values [coordinate, draw] to some with this precision."""
        found = self._following(np.linalg.solve(np.linalg.cholesky(self.rest).T, noise[self.border]))
        for own, precision in zip(self.blocks, self._precisions):
            found[own] += np.linalg.solve(np.linalg.cholesky(precision).T, noise[own])
        return found

    def _following(self, on_border: np.ndarray) -> np.ndarray:
        """With the blocks at their means given the border."""
        found = np.empty((len(self.border) + len(self.local), *on_border.shape[1:]))
        found[self.border], found[self.local] = on_border, self.slopes @ on_border
        return found


class ArrowInverse(Elimination):
    """One that gives parts of the covariance matrix, and keeps up with changes to the precision's diagonal."""

    def __init__(self, arrow: Arrow) -> None:
        super().__init__(arrow)
        self._core = np.linalg.inv(self.rest)
        # Each coordinate's block or -1, and its place among the border's or the blocks' coordinates.
        self._block, self._place = np.full(len(arrow), -1), np.empty(len(arrow), int)
        self._block[self.local] = np.repeat(np.arange(len(self.blocks)), [len(own) for own in self.blocks])
        self._place[self.border], self._place[self.local] = np.arange(len(self.border)), np.arange(len(self.local))

    def on_border(self, values: np.ndarray) -> np.ndarray:
        return self._core @ values

    def diagonal(self) -> np.ndarray:
        found = np.empty(len(self._block))
        found[self.border], found[self.local] = np.diag(self._core), (self.slopes @ self._core * self.slopes).sum(1)
        for own, spread in zip(self.blocks, self.spreads):
            found[own] += np.diag(spread)
        return found

    def square(self, own: np.ndarray) -> np.ndarray:
        """The rows and columns of some coordinates."""
        across, local = self._with_border(own), self._block[own] >= 0
        found = np.empty((len(own), len(own)))
        found[:, ~local] = across[:, self._place[own[~local]]]
        found[:, local] = across @ self.slopes[self._place[own[local]]].T
        for block, members, within in self._by_block(own):
            found[np.ix_(members, members)] += self.spreads[block][np.ix_(within, within)]
        return found

    def columns(self, own: np.ndarray) -> np.ndarray:
        found = self._following(self._with_border(own).T)
        for block, members, within in self._by_block(own):
            found[np.ix_(self.blocks[block], members)] += self.spreads[block][:, within]
        return found

    def add_precisions(self, own: np.ndarray, change: np.ndarray) -> None:
        """By Woodbury's identity, for the border and for each block given the border."""
        across = self._with_border(own)
        self._core -= across.T @ (_gain(self.square(own), change) @ across)
        for block, members, within in self._by_block(own):
            spread, places = self.spreads[block], self._place[self.blocks[block]]
            gain = spread[:, within] @ _gain(spread[np.ix_(within, within)], change[members])
            self.slopes[places] -= gain @ self.slopes[places[within]]
            spread -= gain @ spread[within]

    def _with_border(self, own: np.ndarray) -> np.ndarray:
        """Some coordinates' covariances with the border."""
        local, found = self._block[own] >= 0, np.empty((len(own), len(self.border)))
        found[~local] = self._core[self._place[own[~local]]]
        found[local] = self.slopes[self._place[own[local]]] @ self._core
        return found

    def _by_block(self, own: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each block that has some of these coordinates, with their places among them and within it."""
        for block in set(self._block[own].tolist()) - {-1}:
            members = np.flatnonzero(self._block[own] == block)
            yield block, members, np.searchsorted(self.blocks[block], own[members])


def _gain(spread: np.ndarray, change: np.ndarray) -> np.ndarray:
    return np.linalg.solve(np.eye(len(change)) + change[:, None] * spread, np.diag(change))
