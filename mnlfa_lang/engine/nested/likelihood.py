"""The likelihood of nested data: a weighted sum over the units, each an integral over its random effects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from mnlfa_lang.compiler.coefficients import Linearised
from mnlfa_lang.compiler.levels import split_levels
from mnlfa_lang.compiler.plan import IntegrationPlan
from mnlfa_lang.compiler.tuning import Sizes
from mnlfa_lang.data.compression import Rows, sufficient_in_units
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.data.units import in_every_row
from mnlfa_lang.engine.contraction import SlotTerms, Sums, absolute, congruent
from mnlfa_lang.engine.kernels.kernel import GRADIENT, HESSIAN, Derivatives
from mnlfa_lang.engine.likelihood import Curvature, Evaluation, Likelihood
from mnlfa_lang.engine.nested.batches import Batch, block_size, make_batches, spread_size
from mnlfa_lang.engine.nested.grids import is_spherical, n_nodes
from mnlfa_lang.engine.nested.posterior import Blocks, TwoLevels, UnitPosterior, compile_closed_form
from mnlfa_lang.engine.runtime.devices import devices_of, in_parallel
from mnlfa_lang.ir.model import Model

Found = TypeVar("Found")

UNITS_A_DIRECTION = 4  # from which the outer products of the units' scores stand in for the information
PIECE = 3  # rows
SILENT = 1e-9  # of the scores' squares, for each row


class _Totals(NamedTuple):
    """Over some units. `products` is the posterior covariance of their scores."""

    loglik: float
    within: Sums
    between: Sums
    products: np.ndarray | float  # [term, term]

    def add(self, other: _Totals) -> _Totals:
        sums = self.within.add(other.within), self.between.add(other.between)
        return _Totals(self.loglik + other.loglik, *sums, self.products + other.products)


class NestedLikelihood(Likelihood):
    """Whatever it gives by row, a unit's first row has the whole unit's, and its other rows have 0."""

    def __init__(self, model: Model, sample: Sample, plan: IntegrationPlan | None = None) -> None:
        super().__init__(model, sample, plan)
        self.levels, self.devices = TwoLevels(*split_levels(self.layout)), devices_of("cpu")
        self.positive_curvature = "outer"
        self.is_shared = np.array([model.items[at].name in model.shared for at in self.layout.response_order])
        units = np.arange(len(sample.weights)) if sample.units is None else sample.units
        responses = self.persons.responses.astype(float)
        responses[self.is_shared] = in_every_row(responses[self.is_shared], units)
        self.persons = self.persons._replace(responses=responses, units=units)

    @functools.cached_property
    def rows(self) -> Rows:
        """As few as have the persons' likelihood in total."""
        return sufficient_in_units(self.persons, self.linear_columns) if self.closed_form else self.persons

    @functools.cached_property
    def shared_grid(self) -> None:
        return None

    @functools.cached_property
    def batches(self) -> list[Batch]:
        size = len(self.levels.within.kernel.effects)
        n_outer = 0 if self.closed_form else n_nodes(size, 2 if is_spherical(size) else 7)
        floats = sum(spread_size(level.kernel, n_outer) for level in self.levels)
        return make_batches(self.rows, self.is_shared, floats, dear=not self.closed_form and size > 2)

    def block_size(self) -> int:
        return block_size(self.levels.within.kernel, HESSIAN)

    def compile_ahead(self) -> None:
        """Only in closed form, as the other kernels depend on where the nodes prove to go."""
        if self.closed_form:
            compile_closed_form(self.levels)

    def on(self, rows: Rows) -> Likelihood:
        changed = super().on(rows)
        for derived in ("batches", "_linear_level_terms"):
            vars(changed).pop(derived, None)
        return changed

    def each_batch(self, vector: np.ndarray, use: Callable[[UnitPosterior], Found]) -> Iterator[Found]:
        predictor = self.coefficients.at(vector)
        return in_parallel(lambda batch: use(UnitPosterior(self.levels, self.plan, batch, predictor)), self.batches)

    def by_row(self, vector: np.ndarray, rows: Rows | None = None, reuse: bool = False) -> np.ndarray:
        if rows is not None:
            return self.on(rows).by_row(vector)
        found = np.zeros(self.n_rows)
        for batch, loglik in zip(self.batches, self.each_batch(vector, lambda posterior: posterior.loglik)):
            found[batch.members[batch.starts]] = loglik
        return found if self.rows.counts is None else found / self.rows.counts

    def _level_terms(self, vector: np.ndarray) -> list[SlotTerms]:
        return self._split(vector) if self.coefficients.formulas else self._linear_level_terms

    @functools.cached_property
    def _linear_level_terms(self) -> list[SlotTerms]:
        return self._split(np.zeros(self.parameters.size))

    def _split(self, vector: np.ndarray) -> list[SlotTerms]:
        linearised = self.coefficients.linearise(vector, self.rows.design)
        return [SlotTerms(level.own(linearised), len(level.places)) for level in self.levels]

    def person_scores(
        self, vector: np.ndarray, basis: np.ndarray, rows: Rows
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        logliks, scores = np.zeros(len(rows.weights)), np.zeros((len(rows.weights), basis.shape[1]))
        for first_rows, loglik, found in self.on_units(rows).unit_scores(vector, basis):
            logliks[first_rows], scores[first_rows] = loglik, found
        yield slice(0, len(logliks)), logliks, scores

    def all_scores(self, vector: np.ndarray, basis: np.ndarray) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
        return ((rows, scores) for rows, _, scores in self.on_units(self.persons).unit_scores(vector, basis))

    def on_units(self, rows: Rows) -> NestedLikelihood:
        changed = self if rows is self.rows else self.on(rows)
        assert isinstance(changed, NestedLikelihood)
        return changed

    def unit_scores(self, vector: np.ndarray, basis: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """By batch: the units' first rows, their unweighted log-likelihoods, and their scores [unit, basis column]."""
        lower, upper = self._level_terms(vector)
        jacobian = np.vstack([lower.along(basis), upper.along(basis)])
        # The information's kernels give the scores too, and few rows do not repay compiling others.
        order = HESSIAN if self.closed_form and self.n_rows < Sizes.many_rows else GRADIENT

        def scores(posterior: UnitPosterior) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            batch = posterior.batch
            first_rows = batch.members[batch.starts]
            within, between = (np.hstack([found.gradient for _, found in blocks]) for blocks in posterior.scores(order))
            by_term = np.vstack([batch.total(lower.scores(within, batch.members)), upper.scores(between, first_rows)])
            return first_rows, posterior.loglik, by_term.T @ jacobian

        return self.each_batch(vector, scores)

    def evaluate(self, vector: np.ndarray, basis: np.ndarray, curvature: Curvature = "none") -> Evaluation:
        """There is no formula for the expected information. The observed one, turned positive, stands in for it."""
        if curvature == "outer":
            point = self._with_positive_information(vector, basis)
        else:
            point = self._derivatives(vector, basis, GRADIENT if curvature == "none" else HESSIAN)
        if not all(np.isfinite(part).all() for part in point):
            return point._replace(loglik=-np.inf)
        return point._replace(information=absolute(point.information)) if curvature == "expected" else point

    def _derivatives(self, vector: np.ndarray, basis: np.ndarray, order: int) -> Evaluation:
        terms, second_orders = self._level_terms(vector), list[Linearised | None]([None, None])
        if order == HESSIAN and self.coefficients.formulas:
            whole = self.coefficients.linearise(vector, self.rows.design, second_order=True)
            second_orders = [level.own(whole) for level in self.levels]
        weights = self.rows.weights, self.rows.weights / (1 if self.rows.counts is None else self.rows.counts)

        def totals(posterior: UnitPosterior) -> _Totals:
            batch, spread = posterior.batch, _Spread(posterior, *terms)
            positions = batch.members, batch.members[batch.starts]
            blocks = posterior.scores(order)
            if order == HESSIAN:
                blocks = spread.of_rows(blocks[0]), spread.of_units(blocks[1])
            within, between = [
                Sums(own, second_order, self.devices, _for_sums(rows, found), weight, outer=False)
                for own, second_order, rows, found, weight in zip(terms, second_orders, positions, blocks, weights)
            ]
            return _Totals(
                posterior.loglik @ batch.weights, within, between, spread.products() if order == HESSIAN else 0.0
            )

        total = functools.reduce(_Totals.add, self.each_batch(vector, totals))
        lower, upper = total.within.along(basis), total.between.along(basis)
        gradient, information = lower[1] + upper[1], lower[2] + upper[2]
        if order == HESSIAN:
            jacobian = np.vstack([each.along(basis) for each in terms])
            information = information - congruent(np.asarray(total.products), jacobian)
        return Evaluation(float(total.loglik), gradient, information)

    def _with_positive_information(self, vector: np.ndarray, basis: np.ndarray) -> Evaluation:
        """One that vanishes wherever the model is not identified, as every unit's scores do.

        Few units have too few scores to span the rest. Pieces of them then show which directions those are.
        """
        whole = self.persons if self.rows.counts is not None else self.rows
        point = self._outer_products(vector, basis, whole)
        assert whole.units is not None
        if len(np.unique(whole.units)) >= UNITS_A_DIRECTION * basis.shape[1] or not np.isfinite(point.loglik):
            return point
        order = np.argsort(whole.units, kind="stable")
        place = np.arange(len(order)) - np.searchsorted(whole.units[order], whole.units[order])
        pieces = whole.take(order)._replace(units=np.cumsum(place % PIECE == 0))
        squares = point.information + self._outer_products(vector, basis, pieces).information
        sizes, axes = np.linalg.eigh(np.nan_to_num(squares))
        kept = axes[:, sizes > SILENT * self.n_obs]
        observed = np.nan_to_num(self._derivatives(vector, basis, HESSIAN).information)
        return point._replace(information=kept @ absolute(kept.T @ observed @ kept) @ kept.T)

    def _outer_products(self, vector: np.ndarray, basis: np.ndarray, rows: Rows) -> Evaluation:
        loglik, gradient, information = 0.0, np.zeros(basis.shape[1]), np.zeros((basis.shape[1],) * 2)
        for first_rows, logliks, scores in self.on_units(rows).unit_scores(vector, basis):
            weights = rows.weights[first_rows]
            loglik, gradient = loglik + float(logliks @ weights), gradient + weights @ scores
            information += (scores.T * weights) @ scores
        return Evaluation(loglik, gradient, information)


def _for_sums(rows: np.ndarray, blocks: Blocks) -> Iterator[tuple[np.ndarray, Derivatives]]:
    for span, found in blocks:
        yield rows[span], Derivatives(np.zeros(span.stop - span.start), found.gradient, found.hessian)


class _Spread:
    """Sums the blocks' spreads by unit as they pass, for the last term of Louis's identity."""

    def __init__(self, posterior: UnitPosterior, lower: SlotTerms, upper: SlotTerms) -> None:
        self.posterior, self.batch, self.lower, self.upper = posterior, posterior.batch, lower, upper
        self.totals: np.ndarray = np.zeros(0)  # [term, k, unit]

    def of_rows(self, blocks: Blocks) -> Blocks:
        size = len(self.lower.slots)
        for span, found in blocks:
            if not self.totals.size:
                self.totals = np.zeros((size + len(self.upper.slots), found.spread.shape[1], len(self.batch.starts)))
            self.batch.add(self.totals[:size], span, _by_term(self.lower, found.spread, self.batch.members[span]))
            yield span, found

    def of_units(self, blocks: Blocks) -> Blocks:
        for span, found in blocks:
            first_rows = self.batch.members[self.batch.starts[span]]
            self.totals[len(self.lower.slots) :, :, span] = _by_term(self.upper, found.spread, first_rows)
            yield span, found

    def products(self) -> np.ndarray:
        """The posterior covariance of each unit's scores, summed with the units' weights."""
        totals, weights = self.totals, self.batch.weights
        if (posterior := self.posterior.weights) is not None:
            totals, weights = totals - np.einsum("tmu,mu->tu", totals, posterior)[:, None], weights * posterior
        shape = len(totals), totals.shape[1] * totals.shape[2]
        return (totals * weights).reshape(shape) @ totals.reshape(shape).T


def _by_term(terms: SlotTerms, spread: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return spread[terms.slots] * terms.design[:, rows][terms.columns, None]
