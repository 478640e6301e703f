"""A model's log-likelihood on its data, with the gradient, the scores and the information.

A kernel returns derivatives by the slots. Multiplied by design columns they become derivatives by the parameters;
that step is matrix products in NumPy, so that no change of covariates or of free parameters compiles anything.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import jax
import numpy as np

from mnlfa_lang.compiler.coefficients import Coefficients, Linearised
from mnlfa_lang.compiler.kernel import GRADIENT, HESSIAN, VALUE, Derivatives
from mnlfa_lang.compiler.layout import Layout
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.compiler.runtime import Nodes, block_size, computing, grids_for, padded, pipelined, run_block
from mnlfa_lang.data.compression import Rows, merge_duplicates, sufficient_rows
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.ir.model import Model, Slot

# "outer" is the sum of the scores' outer products; "expected" exists where there is a closed form.
Curvature = Literal["none", "outer", "expected", "observed"]
FAR_FROM_ZERO = 3.0
NEARLY_ZERO = 5e-7  # of a variance: small enough for the log-likelihood, large enough for the information's digits
KEPT = 4_000_000  # numbers


class Evaluation(NamedTuple):
    """Derivatives along the columns of the basis that was asked for. The log-likelihood is -inf outside the model."""

    loglik: float
    gradient: np.ndarray
    information: np.ndarray


class Terms(NamedTuple):
    """The distinct (slot, centred design column) pairs that the parameters move, and by how much."""

    slots: np.ndarray
    columns: np.ndarray
    jacobian: np.ndarray  # [term, entry]
    design: np.ndarray


class Likelihood:
    def __init__(self, model: Model, sample: Sample, integration: str | None = None) -> None:
        self.model, self.sample, self.nodes = model, sample, Nodes()
        # The last gradients by row: checking the nodes and restarting an optimiser ask for them again.
        self._latest: dict[object, list[tuple[slice, Derivatives]]] = {}
        self.parameters = Parameters(model)
        self.layout = Layout(model, integration or model.options.integration)
        self.structure = self.layout.structure
        self.coefficients = Coefficients(self.parameters, self.layout, _variance_floors(self.layout, sample))
        design = sample.covariates.design(self.coefficients.columns)
        self.persons = Rows(design, sample.responses[self.layout.response_order], sample.weights)
        self.linear_columns = self.coefficients.moves_only(np.arange(self.structure.gaussian.n_variables))
        self._compressed: list[Rows] = []  # shared with the copies that have other nodes

    @property
    def rows(self) -> Rows:
        """As few as have the persons' likelihood."""
        if not self._compressed:
            closed_form = self.structure.closed_form
            rows = sufficient_rows(self.persons, self.linear_columns) if closed_form else merge_duplicates(self.persons)
            self._compressed.append(rows)
        return self._compressed[0]

    def with_nodes(self, nodes: Nodes) -> Likelihood:
        changed = copy.copy(self)
        changed.nodes = nodes
        return changed

    def blocks(
        self, vector: np.ndarray, rows: Rows, order: int, expected: bool = False
    ) -> Iterator[tuple[slice, Derivatives]]:
        """The kernel's results as NumPy arrays, a block of rows at a time."""
        key = (vector.tobytes(), self.nodes, id(rows))
        if order <= GRADIENT and key in self._latest:
            yield from self._latest[key]
            return
        grids = grids_for(self.structure, self.nodes)
        size, predictor = block_size(self.structure, grids), self.coefficients.at(vector)
        spans = [slice(start, start + size) for start in range(0, len(rows.weights), size)]
        grids = jax.device_put(grids) if len(spans) > 1 else grids

        def start(span: slice) -> Derivatives:
            slots, responses = padded(predictor(rows.design[:, span]), size), padded(rows.responses[:, span], size)
            return run_block(self.structure, order, slots, responses, grids, expected)

        worth_keeping = order >= GRADIENT and rows is self.rows and len(spans) * size * self.structure.n_slots < KEPT
        kept = []
        for span, result in zip(spans, pipelined(map(start, spans))):
            found = Derivatives(*(np.asarray(part)[..., : len(rows.weights[span])] for part in result[: order + 1]))
            kept += [(span, found._replace(hessian=None))] * worth_keeping
            yield span, found
        if worth_keeping:
            self._latest.clear()
            self._latest[key] = kept

    def warm_up(self, vector: np.ndarray, order: int) -> None:
        """Compile a kernel ahead of its use."""
        with computing():
            grids = grids_for(self.structure, self.nodes)
            list(self.blocks(vector, self.rows.take(slice(block_size(self.structure, grids) + 1)), order))

    def by_row(self, vector: np.ndarray, rows: Rows, reuse: bool = False) -> np.ndarray:
        """Unweighted. `reuse` takes the kernel that also gives gradients, which a fit has compiled already."""
        return np.concatenate([result.loglik for _, result in self.blocks(vector, rows, GRADIENT if reuse else VALUE)])

    def loglik(self, vector: np.ndarray) -> float:
        return float(
            np.nan_to_num(self.by_row(vector, self.rows, reuse=True) @ self.rows.weights, nan=-np.inf, neginf=-np.inf)
        )

    def person_scores(
        self, vector: np.ndarray, basis: np.ndarray, rows: Rows
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """By block of rows, their unweighted log-likelihoods and their scores [person, basis column]."""
        terms = self.terms(vector, rows)
        jacobian = terms.jacobian @ basis
        for span, result in self.blocks(vector, rows, GRADIENT):
            yield span, result.loglik, (result.gradient[terms.slots] * terms.design[terms.columns, span]).T @ jacobian

    def terms(self, vector: np.ndarray, rows: Rows) -> Terms:
        if rows is self.rows and not self.coefficients.formulas:
            return self._fixed_terms
        return self._terms(self.coefficients.linearise(vector, rows.design, second_order=False), rows)

    @cached_property
    def _fixed_terms(self) -> Terms:
        return self._terms(Linearised(self.rows.design, self.coefficients.free, np.zeros((0, 5))), self.rows)

    def _terms(self, linearised: Linearised, rows: Rows) -> Terms:
        """Columns far from 0, such as a year, are centred so that their products keep their digits."""
        design, (slots, columns, entries), factors = (
            linearised.design,
            linearised.first[:, :3].astype(int).T,
            linearised.first[:, 3],
        )
        means = design.mean(axis=1)
        offsets = np.where(np.abs(means) > FAR_FROM_ZERO * design.std(axis=1), means, 0.0)
        offsets[0] = 0.0
        moved = offsets[columns] != 0
        keys = np.concatenate([slots * len(design) + columns, slots[moved] * len(design)])
        distinct, term = np.unique(keys, return_inverse=True)
        jacobian = np.zeros((len(distinct), self.parameters.size))
        np.add.at(
            jacobian,
            (term, np.concatenate([entries, entries[moved]])),
            np.concatenate([factors, (factors * offsets[columns])[moved]]),
        )
        return Terms(*np.divmod(distinct, len(design)), jacobian, design - offsets[:, None] if moved.any() else design)

    def evaluate(self, vector: np.ndarray, basis: np.ndarray, curvature: Curvature = "none") -> Evaluation:
        rows, terms = self.rows, self.terms(vector, self.rows)
        second_order = curvature in ("expected", "observed")
        bending = self.coefficients.linearise(vector, rows.design, True) if curvature == "observed" else None
        loglik, by_slot, by_bending = 0.0, 0.0, 0.0
        products = np.zeros((len(terms.slots),) * 2)
        contraction = _Contraction(terms, self.structure.n_slots) if second_order else None
        for span, result in self.blocks(vector, rows, HESSIAN if second_order else GRADIENT, curvature == "expected"):
            weights = rows.weights[span]
            loglik += result.loglik @ weights
            weighted = result.gradient * weights
            by_slot += weighted @ terms.design[:, span].T
            if bending and len(bending.second):
                by_bending += weighted @ bending.design[:, span].T
            if contraction:
                contraction.add(result.hessian, span, weights)
            elif curvature == "outer":
                scores = result.gradient[terms.slots] * (terms.design[:, span] * np.sqrt(weights))[terms.columns]
                products += scores @ scores.T

        jacobian = terms.jacobian @ basis
        gradient = np.asarray(by_slot)[terms.slots, terms.columns] @ jacobian
        information = jacobian.T @ (-contraction.total() if contraction else products) @ jacobian
        if bending and len(bending.second):
            slots, columns, first, second = bending.second[:, :4].astype(int).T
            information -= (basis[first].T * (np.asarray(by_bending)[slots, columns] * bending.second[:, 4])) @ basis[
                second
            ]
        finite = np.isfinite(loglik) and np.isfinite(gradient).all() and np.isfinite(information).all()
        return Evaluation(float(loglik) if finite else -np.inf, gradient, (information + information.T) / 2)


def _variance_floors(layout: Layout, sample: Sample) -> dict[Slot, float]:
    """A factor that is integrated over cannot be exactly determined by other factors, or by an item."""
    if layout.structure.closed_form:
        return {}
    scales = dict.fromkeys([*layout.integrated, *layout.conditioned], 1.0)
    for item, responses in zip(layout.model.items, sample.responses):
        if item.normal and (seen := responses[~np.isnan(responses)]).size:
            scales[item.name] = float(seen.var()) or 1.0
    return {Slot("variance", name): float(np.log(NEARLY_ZERO * scale)) for name, scale in scales.items()}


class _Contraction:
    """Sums each pair of slots' second derivative against each product of two design columns that is not always 0."""

    def __init__(self, terms: Terms, n_slots: int) -> None:
        self.terms, self.n_slots = terms, n_slots
        present = (terms.design != 0) * np.isin(np.arange(len(terms.design)), terms.columns)[:, None].astype(np.float32)
        self.first, self.second = np.nonzero(np.triu(present @ present.T))
        self.sums = np.zeros((n_slots**2, len(self.first) + 1))

    def add(self, hessian: np.ndarray, span: slice, weights: np.ndarray) -> None:
        design = self.terms.design[:, span]
        self.sums[:, :-1] += (
            hessian.reshape(len(self.sums), -1) @ (design[self.first] * design[self.second] * weights).T
        )

    def total(self) -> np.ndarray:
        slots, columns = self.terms.slots, self.terms.columns
        pair = np.full((len(self.terms.design),) * 2, -1)
        pair[self.first, self.second] = pair[self.second, self.first] = np.arange(len(self.first))
        return self.sums[slots[:, None] * self.n_slots + slots, pair[columns[:, None], columns]]
