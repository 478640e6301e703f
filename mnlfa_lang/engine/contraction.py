"""A kernel's derivatives by the slots, times design columns, are derivatives by the parameters.

That step is matrix products outside the kernel, so no change of covariates or of free parameters compiles anything.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from mnlfa_lang.compiler.coefficients import Linearised
from mnlfa_lang.engine.kernels.factored import Factored
from mnlfa_lang.engine.kernels.kernel import Derivatives
from mnlfa_lang.engine.low_rank import principal_components, single_precision_square
from mnlfa_lang.engine.runtime.devices import Devices

FAR_FROM_ZERO = 3.0
ROWS_AT_ONCE = 65536
LARGE_JACOBIAN, SPARSE = 150_000, 0.04


def column_pairs(design: np.ndarray, used: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of `used` design columns whose product is not always 0."""
    together = 0.0
    for start in range(0, design.shape[1], ROWS_AT_ONCE):
        present = ((design[:, start : start + ROWS_AT_ONCE] != 0) & used).astype(np.float32)
        together += present @ present.T
    first, second = np.nonzero(np.triu(together))
    return first, second


def _is_sparse(matrix: np.ndarray) -> bool:
    return matrix.size >= LARGE_JACOBIAN and int(np.count_nonzero(matrix != 0)) <= SPARSE * matrix.size


def _compressed(matrix: np.ndarray) -> Any:
    from scipy.sparse import csr_array

    rows, columns = np.divmod(np.flatnonzero(matrix != 0), matrix.shape[1])  # sooner than SciPy finds them
    return csr_array((matrix[rows, columns], (rows, columns)), shape=matrix.shape)


def product(jacobian: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """jacobian @ matrix. A large model's Jacobian is mostly zeros."""
    return _compressed(jacobian) @ np.ascontiguousarray(matrix) if _is_sparse(jacobian) else jacobian @ matrix


def congruent(matrix: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
    """jacobian.T @ matrix @ jacobian, for a symmetric matrix."""
    return _on_both_sides(_compressed(jacobian).T, matrix) if _is_sparse(jacobian) else jacobian.T @ matrix @ jacobian


def _on_both_sides(sparse: Any, matrix: np.ndarray) -> np.ndarray:
    return sparse @ np.ascontiguousarray((sparse @ matrix).T)


def absolute(matrix: np.ndarray) -> np.ndarray:
    """A symmetric matrix with its eigenvalues' sizes."""
    sizes, axes = np.linalg.eigh(matrix)
    return (axes * np.abs(sizes)) @ axes.T


class SlotTerms:
    """The distinct (slot, design column) pairs that the parameters move.

    Columns far from 0, such as a year, are centred so that their products keep their digits.
    """

    def __init__(self, linearised: Linearised, n_slots: int) -> None:
        self.n_slots, design, factors = n_slots, linearised.design, linearised.first[:, 3]
        slots, columns, entries = linearised.first[:, :3].astype(int).T
        offsets = np.array([0.0, *(x.mean() * (abs(x.mean()) > FAR_FROM_ZERO * x.std()) for x in design[1:])])
        moved = offsets[columns] != 0
        keys = np.concatenate([slots * len(design) + columns, slots[moved] * len(design)])
        order = np.argsort(keys, kind="stable")
        distinct, self._starts, self._terms = np.unique(keys[order], return_index=True, return_inverse=True)
        self.slots, self.columns = np.divmod(distinct, len(design))
        self.design = design - offsets[:, None] if moved.any() else design
        self._entries = np.concatenate([entries, entries[moved]])[order]
        self._factors = np.concatenate([factors, (factors * offsets[columns])[moved]])[order]

    def scores(self, gradient: np.ndarray, rows: Any) -> np.ndarray:
        """[term, person]"""
        return gradient[self.slots] * self.design[:, rows][self.columns]

    def along(self, basis: np.ndarray) -> np.ndarray:
        """The Jacobian [term, direction]. Most terms have one entry of the vector behind them, so it is sparse."""
        parts = basis[self._entries] * self._factors[:, None]
        return parts if len(parts) == len(self._starts) else np.add.reduceat(parts, self._starts)

    def gradient(self, by_term: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """by_term @ along(basis), without that Jacobian."""
        return np.bincount(self._entries, by_term[self._terms] * self._factors, len(basis)) @ basis

    def information(self, by_term: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """The same on both sides of a symmetric matrix. A large one goes by way of the entries, which are fewer."""
        if len(self.slots) * basis.shape[1] < LARGE_JACOBIAN:
            return congruent(by_term, self.along(basis))
        from scipy.sparse import csr_array

        sparse = csr_array((self._factors, (self._entries, self._terms)), shape=(len(basis), len(self.slots)))
        if _is_sparse(basis):
            return _on_both_sides(_compressed(basis).T @ sparse, by_term)
        return basis.T @ _on_both_sides(sparse, by_term) @ basis

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return column_pairs(self.design, np.isin(np.arange(len(self.design)), self.columns)[:, None])

    def gathered(self, by_pair: np.ndarray) -> np.ndarray:
        """[term, term], from sums [slot and slot, pair of columns]."""
        positions, vanishing = self._positions
        return np.where(vanishing, 0.0, by_pair.take(positions)) if by_pair.size else np.zeros(vanishing.shape)

    def scattered(self, by_pair: np.ndarray, positions: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """The same, from sums [entry, pair of columns] for only the pairs of slots at these positions."""
        term, found = np.full((self.n_slots, len(self.design)), -1), np.zeros((len(self.slots) + 1,) * 2)
        term[self.slots, self.columns] = np.arange(len(self.slots))
        for first, second in (self.pairs, self.pairs[::-1]):  # the last row and column take what is no term
            found[term[positions[0]][:, first], term[positions[1]][:, second]] = by_pair
        return found[:-1, :-1]

    @cached_property
    def _positions(self) -> tuple[np.ndarray, np.ndarray]:
        (first, second), pair = self.pairs, np.full((len(self.design),) * 2, -1)
        pair[first, second] = pair[second, first] = np.arange(len(first))
        which = pair[self.columns[:, None], self.columns]
        return (self.slots[:, None] * self.n_slots + self.slots) * len(first) + which, which < 0


class Sums:
    """Over some blocks of rows. Without `weights`, each row is a sum already."""

    def __init__(
        self,
        terms: SlotTerms,
        second_order: Linearised | None,
        devices: Devices,
        blocks: Iterable[tuple[Any, Derivatives]],
        weights: np.ndarray | None,
        outer: bool,
    ) -> None:
        self.terms, self.second_order = terms, second_order
        self.totals: dict[str, Any] = defaultdict(float)
        scores, lesser = [], []
        self.positions: tuple[np.ndarray, np.ndarray] | None = None
        for rows, found in blocks:
            design, own = terms.design[:, rows], np.ones(len(found.loglik)) if weights is None else weights[rows]
            self.totals["loglik"] += found.loglik @ own
            self.totals["by_slot"] += found.gradient @ (design * own).T
            if second_order:
                self.totals["by_second_order"] += found.gradient @ (second_order.design[:, rows] * own).T
            if found.hessian is not None:
                dense = found.hessian.entries if isinstance(found.hessian, Factored) else found.hessian
                (first, second), products = terms.pairs, np.zeros((len(terms.pairs[0]), dense.shape[-1]))
                products[:, : len(own)] = design[first] * design[second] * own
                self.totals["by_pair"] += devices.contract(dense, products)
                if isinstance(found.hessian, Factored):
                    self.positions, root = found.hessian.positions, np.asarray(found.hessian.root)[..., : len(own)]
                    root, columns = principal_components(root), (design * np.sqrt(own))[terms.columns]
                    scores.append(root[terms.slots, 0] * columns)
                    lesser.append((root[terms.slots, 1:] * columns[:, None]).reshape(len(columns), -1))
            elif outer:
                scores.append(terms.scores(found.gradient * np.sqrt(own), rows))
        if scores:  # one product for all blocks, as a large model's blocks have few rows
            joined = np.hstack(scores)
            self.totals["outer"] = joined @ joined.T + (single_precision_square(lesser) if lesser else 0.0)

    def add(self, other: Sums) -> Sums:
        for name, part in other.totals.items():
            self.totals[name] += part
        return self

    def along(self, basis: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, the gradient, and the information (0 if there were no second derivatives)."""
        terms, totals = self.terms, self.totals
        loglik, gradient = float(totals["loglik"]), terms.gradient(totals["by_slot"][terms.slots, terms.columns], basis)
        if not {"by_pair", "outer"} & totals.keys():
            return loglik, gradient, np.zeros((len(gradient),) * 2)
        if self.positions:
            by_term = -totals["outer"] - terms.scattered(totals["by_pair"], self.positions)
        else:
            by_term = totals["outer"] if "outer" in totals else -terms.gathered(np.asarray(totals["by_pair"]))
        information = terms.information(by_term, basis)
        if self.second_order:
            slots, columns, first, second = self.second_order.second[:, :4].astype(int).T
            amounts = totals["by_second_order"][slots, columns] * self.second_order.second[:, 4]
            information -= (basis[first].T * amounts) @ basis[second]
        return loglik, gradient, (information + information.T) / 2
