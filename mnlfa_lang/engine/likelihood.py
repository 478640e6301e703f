"""A model's log-likelihood on its data, with the gradient, the scores and the information."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from mnlfa_lang.compiler.coefficients import Coefficients
from mnlfa_lang.compiler.layout import SlotLayout
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.compiler.plan import IntegrationPlan
from mnlfa_lang.compiler.tuning import PointCounts, Sizes, Tolerances
from mnlfa_lang.data.compression import Rows, members_of, merge_duplicates, row_classes, sufficient_rows
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.engine.contraction import SlotTerms, Sums
from mnlfa_lang.engine.kernels.factored import can_factor
from mnlfa_lang.engine.kernels.kernel import GRADIENT, HESSIAN, VALUE, Derivatives
from mnlfa_lang.engine.normal_classes import compile_scores, slot_scores, summed_derivatives
from mnlfa_lang.engine.quadrature import grid_sums
from mnlfa_lang.engine.quadrature.points import numbered
from mnlfa_lang.engine.quadrature.shared_grid import OnGrid, SharedGrid
from mnlfa_lang.engine.runtime.devices import devices_of
from mnlfa_lang.engine.runtime.runner import Runner, padded
from mnlfa_lang.ir.model import Model, Slot

Block = tuple[slice, Derivatives]
Used = TypeVar("Used")
# "outer" is the sum of the scores' outer products; "expected" exists where there is a closed form.
Curvature = Literal["none", "outer", "expected", "observed"]
FROM_ROWS = ("shared_grid", "normal_classes", "_linear_terms")  # the cached properties that other rows make stale


class Evaluation(NamedTuple):
    """Derivatives along the columns of the basis that was asked for. The log-likelihood is -inf outside the model."""

    loglik: float
    gradient: np.ndarray
    information: np.ndarray


class Likelihood:
    """A pure function of the integration plan, the data and the vector. `with_plan` and `on` return new ones."""

    def __init__(self, model: Model, sample: Sample, plan: IntegrationPlan | None = None) -> None:
        plan = plan or IntegrationPlan()
        self.model, self.sample, self.n_obs = model, sample, sample.n_obs
        self.devices = devices_of(model.options.device)
        self.parameters = Parameters(model)
        self.layout = SlotLayout(model, plan.method or model.options.integration)
        self.structure, self.closed_form = self.layout.structure, self.layout.structure.closed_form
        self.plan = plan._replace(method=self.structure.quadrature.method if self.structure.quadrature else None)
        self.positive_curvature: Curvature = "expected" if self.closed_form else "outer"  # wherever it is taken
        self.coefficients = Coefficients(self.parameters, self.layout, _variance_floors(self.layout, sample))
        design, order = sample.covariates.design(self.coefficients.columns), self.layout.response_order
        responses = sample.responses if (np.diff(order) > 0).all() else sample.responses[order]
        self.persons = Rows(design, responses, sample.weights)
        if self.plan.method == "qmc":
            self.persons = numbered(self.persons, len(self.structure.gaussian.observed) - self.structure.n_conditioned)
        self.linear_columns = self.coefficients.moves_only(np.arange(self.structure.gaussian.n_variables))
        self.last_gradients: tuple[bytes, dict[int, Block]] = b"", {}
        # Robust errors need scores where the information was last taken, and that pass has the rows' gradients too.
        self.keeps_scores, self.last_scores = model.options.robust and not self.closed_form, (b"", np.eye(0))

    @functools.cached_property
    def rows(self) -> Rows:
        """As few as have the persons' likelihood."""
        if self.closed_form:
            return sufficient_rows(self.persons, self.linear_columns)
        return merge_duplicates(self.persons)

    @property
    def n_rows(self) -> int:
        return len(self.rows.weights)

    @functools.cached_property
    def shared_grid(self) -> SharedGrid | None:
        """The rows arranged to share a grid, if they can. The plan says whether they do."""
        return SharedGrid.of(self.structure, self.rows)

    @functools.cached_property
    def normal_classes(self) -> list[np.ndarray]:
        """Of the rows, where one Hessian for each class saves much. Otherwise none."""
        simple = (
            self.closed_form and self.devices.plain and not (self.structure.transformed or self.coefficients.formulas)
        )
        if not simple or self.structure.n_slots < Sizes.slots_to_factor:
            return []
        classes = row_classes(self.rows.design, np.isnan(self.rows.responses))
        return members_of(classes) if (classes.max() + 1) * Sizes.rows_a_hessian <= self.n_rows else []

    def runner(self, order: int = HESSIAN, factored: bool = False) -> Runner:
        return Runner(self.structure, self.plan, self.devices, self.n_rows > Sizes.many_rows, order, factored)

    @functools.cached_property
    def factored(self) -> bool:
        """Whether Hessians stay in factors. With many terms a slot, as for many sites, most of their products are 0."""
        if not (self.devices.plain and can_factor(self.structure)):
            return False
        n_terms = len(np.unique(self.coefficients.free[:, :2], axis=0)) + len(self.coefficients.formulas)
        return n_terms <= Sizes.terms_a_slot * self.structure.n_slots

    def block_size(self) -> int:
        """How many rows' Hessians are held at once."""
        return self.runner(factored=self.factored).size

    def compile_ahead(self) -> None:
        """The kernel that a fit needs last: for the information, or in closed form for robust errors' scores."""
        if not (self.closed_form or self.plan.shared):
            self.runner(factored=self.factored).compile(HESSIAN, len(self.rows.responses))
        elif self.model.options.robust and self.devices.plain and self._scores_from_few:
            compile_scores(self.runner(GRADIENT), len(self.rows.responses))

    @property
    def _scores_from_few(self) -> bool:
        return self.closed_form and not self.structure.positive and self.n_rows != len(self.persons.weights)

    def with_plan(self, plan: IntegrationPlan | None = None, **changes: Any) -> Likelihood:
        """With another plan, or with `changes` to some fields of its own."""
        plan = (plan or self.plan)._replace(**changes)
        if plan.method != self.plan.method:
            return type(self)(self.model, self.sample, plan)
        changed = copy.copy(self)
        changed.plan, changed.last_gradients, changed.last_scores = plan, (b"", {}), (b"", np.eye(0))
        return changed

    def on(self, rows: Rows) -> Likelihood:
        """With other `rows`, such as some of the persons."""
        changed = self.with_plan()
        changed.rows, changed.keeps_scores = rows, False
        for derived in FROM_ROWS:
            vars(changed).pop(derived, None)
        return changed

    def restricted(self, persons: np.ndarray | slice, moving: np.ndarray) -> tuple[Likelihood, np.ndarray]:
        """Of some persons, with only the `moving` entries other than 0. Its vector has just the entries returned."""
        part, rows = self.with_plan(), self.persons.take(persons)
        part.coefficients, entries, columns = self.coefficients.restricted(rows.design, moving)
        part.persons = rows._replace(design=rows.design[columns])
        part.linear_columns = part.coefficients.moves_only(np.arange(self.structure.gaussian.n_variables))
        for derived in ("rows", "factored", *FROM_ROWS):
            vars(part).pop(derived, None)
        return part, entries

    def terms(self, vector: np.ndarray) -> SlotTerms:
        if self.coefficients.formulas:
            return SlotTerms(self.coefficients.linearise(vector, self.rows.design), self.structure.n_slots)
        return self._linear_terms

    @functools.cached_property
    def _linear_terms(self) -> SlotTerms:
        anywhere = np.zeros(self.parameters.size)
        return SlotTerms(self.coefficients.linearise(anywhere, self.rows.design), self.structure.n_slots)

    def on_shared_grid(self, vector: np.ndarray, reduction: grid_sums.Reduction) -> OnGrid | None:
        """None if the plan has no shared grid, or none that is fine enough here."""
        if not (self.plan.shared and self.shared_grid):
            return None
        return self.shared_grid.integrate(self.plan.shared, self.coefficients.at(vector), reduction)

    def _on_own_nodes(
        self, vector: np.ndarray, order: int, use: Callable[[Iterable[Block]], Used], expected: bool = False
    ) -> Iterator[Used]:
        """`use` gets a few blocks of the kernel's results at a time, on one of several threads."""
        rows, runner, predictor = self.rows, self.runner(order, self.factored), self.coefficients.at(vector)
        size, count = runner.size, self.n_rows
        # Checking the nodes and restarting an optimiser ask again for the last gradients, and get the very same digits.
        keep = order == GRADIENT and count * self.structure.n_slots < Sizes.kept
        last_vector, known = self.last_gradients
        if keep and last_vector != vector.tobytes():
            _, known = self.last_gradients = vector.tobytes(), {}

        def block(first: int) -> Block:
            if keep and first in known:
                return known[first]
            span = slice(first, min(first + size, count))
            slots, responses = padded(predictor(rows.design[:, span]), size), padded(rows.responses[:, span], size)
            found = runner.derivatives(order, slots, responses, expected)
            by_row = [self.devices.fetch(part)[..., : span.stop - first] for part in found[: min(order, GRADIENT) + 1]]
            result = span, Derivatives(*by_row)._replace(hessian=found.hessian)
            return known.setdefault(first, result) if keep else result

        def task(start: int) -> Used:
            return use(map(block, range(start, min(start + step, count), size)))

        n_tasks = Sizes.factored_tasks if runner.factored else Sizes.tasks  # each has a large matrix to add
        step = size * min(max(count // size // n_tasks, 1), Sizes.max_blocks_a_task)
        return self.devices.map(task, range(0, count, step))

    def by_row(self, vector: np.ndarray, rows: Rows | None = None, reuse: bool = False) -> np.ndarray:
        """Unweighted, by default of its own rows. `reuse` takes the gradients' kernel, which a fit has compiled."""
        if rows is not None:
            return self.on(rows).by_row(vector, reuse=reuse)
        if on_grid := self.on_shared_grid(vector, grid_sums.LOGLIKS):
            return on_grid.found.loglik
        order = GRADIENT if reuse else VALUE
        parts = self._on_own_nodes(vector, order, lambda blocks: [found.loglik for _, found in blocks])
        return np.concatenate([values for part in parts for values in part])

    def loglik(self, vector: np.ndarray) -> float:
        total = self.by_row(vector, reuse=True) @ self.rows.weights
        return float(np.nan_to_num(total, nan=-np.inf, neginf=-np.inf))

    def person_scores(
        self, vector: np.ndarray, basis: np.ndarray, rows: Rows
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """By block of rows, their unweighted log-likelihoods and their scores [person, basis column]."""
        step = Sizes.kept // self.structure.n_slots if self.plan.shared else len(rows.weights)
        for start in range(0, len(rows.weights), step):
            for span, logliks, scores in self.on(rows.take(slice(start, start + step))).block_scores(vector, basis):
                yield slice(start + span.start, start + span.stop), logliks, scores

    def block_scores(self, vector: np.ndarray, basis: np.ndarray) -> Iterable[tuple[slice, np.ndarray, np.ndarray]]:
        terms = self.terms(vector)
        jacobian = terms.along(basis)

        def scores(blocks: Iterable[Block]) -> list[tuple[slice, np.ndarray, np.ndarray]]:
            return [(span, found.loglik, terms.scores(found.gradient, span).T @ jacobian) for span, found in blocks]

        if on_grid := self.on_shared_grid(vector, grid_sums.SCORES):
            return scores([(slice(0, self.n_rows), on_grid.found)])
        return (block for part in self._on_own_nodes(vector, GRADIENT, scores) for block in part)

    def all_scores(self, vector: np.ndarray, basis: np.ndarray) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
        """Every person's unweighted scores [person, basis column] with their positions, in any order."""
        known_at, gradients = self.last_scores
        if known_at == vector.tobytes():
            terms, merged = self.terms(vector), self.n_rows < len(self.persons.weights)
            scores = terms.scores(gradients, slice(None)).T @ terms.along(basis)
            yield slice(None), scores[row_classes(self.persons.design, self.persons.responses)] if merged else scores
            return
        if not self._scores_from_few:
            yield from ((span, scores) for span, _, scores in self.person_scores(vector, basis, self.persons))
            return
        terms = self.on(self.persons).terms(vector)
        jacobian = terms.along(basis)
        for some, scores in slot_scores(
            self.runner(GRADIENT), self.coefficients.at(vector), self.persons, self.linear_columns
        ):
            yield some, terms.scores(scores, some).T @ jacobian

    @property
    def points_for_information(self) -> int:
        """The most that it takes of the plan's `items`, which for quasi-Monte Carlo can be fewer."""
        if self.plan.method != "qmc" or self.model.options.nodes:
            return self.plan.items
        return max(
            count
            for count in PointCounts.counts
            if count <= max(PointCounts.usual, PointCounts.information / self.n_rows, self.plan.information)
        )

    def evaluate(self, vector: np.ndarray, basis: np.ndarray, curvature: Curvature = "none") -> Evaluation:
        if curvature == "observed" and (count := self.points_for_information) < self.plan.items:
            information = self.with_plan(items=count).evaluate(vector, basis, curvature).information
            point = self.evaluate(vector, basis)._replace(information=information)
            return point if np.isfinite(information).all() else point._replace(loglik=-np.inf)
        nonlinear = curvature == "observed" and self.coefficients.formulas
        second_order = self.coefficients.linearise(vector, self.rows.design, second_order=True) if nonlinear else None
        sums_of = functools.partial(Sums, self.terms(vector), second_order, self.devices)
        if on_grid := self.on_shared_grid(vector, grid_sums.totals(curvature)):
            sums = sums_of([(on_grid.rows, on_grid.found)], None, outer=False)
        elif curvature in ("expected", "observed") and (classes := self.normal_classes):
            predictor, firsts = self.coefficients.at(vector), [each[0] for each in classes]
            found = summed_derivatives(self.runner(GRADIENT), predictor, self.rows, classes, curvature == "expected")
            sums = sums_of([(firsts, found)], None, outer=False)
        else:
            order = HESSIAN if curvature in ("expected", "observed") else GRADIENT
            use = functools.partial(sums_of, weights=self.rows.weights, outer=curvature == "outer")
            size = max(len(vector), self.structure.n_slots) * len(self.persons.weights)
            if curvature == "observed" and self.keeps_scores and size < Sizes.kept:
                sums = self._keeping_scores(vector, use)
            else:
                sums = functools.reduce(Sums.add, self._on_own_nodes(vector, order, use, curvature == "expected"))
        loglik, gradient, information = sums.along(basis)
        finite = np.isfinite(loglik) and np.isfinite(gradient).all() and np.isfinite(information).all()
        return Evaluation(loglik if finite else -np.inf, gradient, information)

    def _keeping_scores(self, vector: np.ndarray, use: Callable[[Iterable[Block]], Sums]) -> Sums:
        gradients = np.empty((self.structure.n_slots, self.n_rows))

        def noted(blocks: Iterable[Block]) -> Iterator[Block]:
            for span, found in blocks:
                gradients[:, span] = found.gradient
                yield span, found

        sums = functools.reduce(Sums.add, self._on_own_nodes(vector, HESSIAN, lambda blocks: use(noted(blocks))))
        self.last_scores = vector.tobytes(), gradients
        return sums


def _variance_floors(layout: SlotLayout, sample: Sample) -> dict[Slot, float]:
    """A factor that is integrated over cannot be exactly determined by other factors, or by an item."""
    if layout.structure.closed_form:
        return {}
    scales = dict.fromkeys([*layout.integrated, *layout.conditioned], 1.0)
    for item, responses in zip(layout.model.items, sample.responses):
        if item.normal and (seen := responses[~np.isnan(responses)]).size:
            scales[item.name] = float(seen.var()) or 1.0
    return {Slot("variance", name): float(np.log(Tolerances.zero_variance * scale)) for name, scale in scales.items()}
