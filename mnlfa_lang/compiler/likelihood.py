"""A model's log-likelihood on its data, with the gradient, the scores and the information."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from mnlfa_lang.compiler.alike import slot_scores
from mnlfa_lang.compiler.coefficients import Coefficients
from mnlfa_lang.compiler.contraction import Sums, Terms
from mnlfa_lang.compiler.devices import devices_of
from mnlfa_lang.compiler.kernel import GRADIENT, HESSIAN, VALUE, Derivatives
from mnlfa_lang.compiler.layout import Layout
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.compiler.runtime import Nodes, Runner, padded
from mnlfa_lang.compiler.shared_grid import SharedGrid
from mnlfa_lang.data.compression import Rows, merge_duplicates, sufficient_rows
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.ir.model import Model, Slot

Blocks = Iterator[tuple[slice, Derivatives]]
Used = TypeVar("Used")
# "outer" is the sum of the scores' outer products; "expected" exists where there is a closed form.
Curvature = Literal["none", "outer", "expected", "observed"]
TASKS, MAX_BLOCKS_A_TASK = 16, 16
NEARLY_ZERO = 5e-7  # of a variance: small enough for the log-likelihood, large enough for the information's digits
MANY_ROWS = 23_000  # from which larger blocks repay a compilation of their own
KEPT = 4_000_000  # numbers


class Evaluation(NamedTuple):
    """Derivatives along the columns of the basis that was asked for. The log-likelihood is -inf outside the model."""

    loglik: float
    gradient: np.ndarray
    information: np.ndarray


class Likelihood:
    def __init__(self, model: Model, sample: Sample, integration: str | None = None) -> None:
        self.model, self.sample, self.nodes = model, sample, Nodes()
        self.devices = devices_of(model.options.device)
        self.parameters = Parameters(model)
        self.layout = Layout(model, integration or model.options.integration)
        self.structure = self.layout.structure
        self.coefficients = Coefficients(self.parameters, self.layout, _variance_floors(self.layout, sample))
        design, order = sample.covariates.design(self.coefficients.columns), self.layout.response_order
        responses = sample.responses if (np.diff(order) > 0).all() else sample.responses[order]
        self.persons = Rows(design, responses, sample.weights)
        self.linear_columns = self.coefficients.moves_only(np.arange(self.structure.gaussian.n_variables))
        self._kept: dict[str, Any] = {}  # shared with the copies that have other nodes
        self._may_share = self.devices.plain and model.options.integration == "auto" and not model.options.nodes

    @property
    def rows(self) -> Rows:
        """As few as have the persons' likelihood."""
        if "rows" not in self._kept:
            closed_form = self.structure.closed_form
            rows = sufficient_rows(self.persons, self.linear_columns) if closed_form else merge_duplicates(self.persons)
            self._kept["rows"] = rows
        return self._kept["rows"]

    @property
    def shared_grid(self) -> SharedGrid | None:
        """Where there is one, it takes the place of each person's own nodes at every vector that it can serve."""
        if self._may_share and "grid" not in self._kept:
            self._kept["grid"] = SharedGrid.if_worthwhile(self.structure, self.rows)
        return self._kept["grid"] if self._may_share else None

    @property
    def positive_curvature(self) -> Curvature:
        """An information that is never negative, wherever it is taken."""
        return "expected" if self.structure.closed_form else "outer"

    def runner(self, rows: Rows, order: int = HESSIAN) -> Runner:
        return Runner(self.structure, self.nodes, self.devices, len(rows.weights) > MANY_ROWS, order)

    def with_nodes(self, nodes: Nodes) -> Likelihood:
        changed = copy.copy(self)
        changed.nodes = nodes
        return changed

    def adaptive(self) -> Likelihood:
        """Always on each person's own nodes."""
        changed = copy.copy(self)
        changed._may_share = False
        return changed

    def subsample(self, count: int) -> Likelihood:
        """On that many rows, drawn with a fixed seed and weighted to stand for all."""
        totals, changed = np.cumsum(self.rows.weights), copy.copy(self)
        chosen = np.searchsorted(totals, np.sort(np.random.default_rng(0).uniform(0, totals[-1], count)))
        changed._kept = {"rows": self.rows.take(chosen)._replace(weights=np.full(count, totals[-1] / count))}
        return changed

    def _map(
        self, vector: np.ndarray, rows: Rows, order: int, use: Callable[[Blocks], Used], expected: bool = False
    ) -> Iterator[Used]:
        """`use` gets a few blocks of the kernel's results at a time, on one of several threads."""
        # Checking the nodes and restarting an optimiser ask again for the last gradients.
        key = (vector.tobytes(), self.nodes, id(rows))
        if order <= GRADIENT and (latest := self._kept.get("latest")) and latest[0] == key:
            yield use(iter(latest[1]))
            return
        runner, predictor, count = self.runner(rows, order), self.coefficients.at(vector), len(rows.weights)
        size, kept = runner.size, list[tuple[slice, Derivatives]]()
        keep = order >= GRADIENT and rows is self._kept.get("rows") and count * self.structure.n_slots < KEPT

        def blocks(start: int) -> Blocks:
            for first in range(start, min(start + step, count), size):
                span = slice(first, min(first + size, count))
                slots, responses = padded(predictor(rows.design[:, span]), size), padded(rows.responses[:, span], size)
                found = runner.derivatives(order, slots, responses, expected)
                by_row = [
                    self.devices.fetch(part)[..., : span.stop - first] for part in found[: min(order, GRADIENT) + 1]
                ]
                kept.extend([(span, Derivatives(*by_row))] * keep)
                yield span, Derivatives(*by_row)._replace(hessian=found.hessian)

        step = size * min(max(count // size // TASKS, 1), MAX_BLOCKS_A_TASK)
        yield from self.devices.map(lambda start: use(blocks(start)), range(0, count, step))
        if keep:
            self._kept["latest"] = key, sorted(kept, key=lambda block: block[0].start)

    def _on_shared_grid(self, vector: np.ndarray, rows: Rows, scores: bool) -> Derivatives | None:
        grid = self.shared_grid
        if grid and rows is not self.rows:
            grid = grid.for_rows(rows)
        return grid.by_row(self.coefficients.at(vector)(rows.design[:, grid.first_rows]), scores) if grid else None

    def is_on_shared_grid(self, vector: np.ndarray) -> bool:
        found = self._on_shared_grid(vector, self.rows, scores=False)
        return found is not None and bool(np.isfinite(found.loglik).all())

    def by_row(self, vector: np.ndarray, rows: Rows, reuse: bool = False) -> np.ndarray:
        """Unweighted. `reuse` takes the kernel that also gives gradients, which a fit has compiled already."""
        if found := self._on_shared_grid(vector, rows, scores=False):
            return found.loglik
        parts = self._map(
            vector, rows, GRADIENT if reuse else VALUE, lambda blocks: [each.loglik for _, each in blocks]
        )
        return np.concatenate([values for part in parts for values in part])

    def loglik(self, vector: np.ndarray) -> float:
        total = self.by_row(vector, self.rows, reuse=True) @ self.rows.weights
        return float(np.nan_to_num(total, nan=-np.inf, neginf=-np.inf))

    def person_scores(
        self, vector: np.ndarray, basis: np.ndarray, rows: Rows
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """By block of rows, their unweighted log-likelihoods and their scores [person, basis column]."""
        terms = self.terms(vector, rows)
        jacobian = terms.along(basis)

        def scores(blocks: Blocks, offset: int) -> list[tuple[slice, np.ndarray, np.ndarray]]:
            moved = ((slice(span.start + offset, span.stop + offset), found) for span, found in blocks)
            return [(span, found.loglik, terms.scores(found.gradient, span).T @ jacobian) for span, found in moved]

        step = KEPT // self.structure.n_slots if self.shared_grid else len(rows.weights)
        for start in range(0, len(rows.weights), step):
            some = rows.take(slice(start, start + step)) if step < len(rows.weights) else rows
            if found := self._on_shared_grid(vector, some, scores=True):
                yield from scores(iter([(slice(0, len(some.weights)), found)]), start)
            else:
                for part in self._map(vector, some, GRADIENT, functools.partial(scores, offset=start)):
                    yield from part

    def all_scores(self, vector: np.ndarray, basis: np.ndarray) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
        """Every person's unweighted scores [person, basis column] with their positions, in any order."""
        if not self.structure.closed_form or self.structure.positive or self.rows is self.persons:
            yield from ((span, scores) for span, _, scores in self.person_scores(vector, basis, self.persons))
            return
        terms, runner = self.terms(vector, self.persons), self.runner(self.rows)
        for some, scores in slot_scores(runner, self.coefficients.at(vector), self.persons, self.linear_columns):
            yield some, terms.scores(scores, some).T @ terms.along(basis)

    def terms(self, vector: np.ndarray, rows: Rows) -> Terms:
        fixed = rows is self.rows and not self.coefficients.formulas
        if fixed and "terms" in self._kept:
            return self._kept["terms"]
        terms = Terms(
            self.coefficients.linearise(vector, rows.design, second_order=False),
            self.parameters.size,
            self.structure.n_slots,
        )
        return self._kept.setdefault("terms", terms) if fixed else terms

    def evaluate(self, vector: np.ndarray, basis: np.ndarray, curvature: Curvature = "none") -> Evaluation:
        rows, terms, grid = self.rows, self.terms(vector, self.rows), self.shared_grid
        bends = curvature == "observed" and self.coefficients.formulas
        bending = self.coefficients.linearise(vector, rows.design, second_order=True) if bends else None
        sums_of = functools.partial(Sums, terms, bending, self.devices)
        if grid and (by_class := grid.sums(self.coefficients.at(vector)(rows.design[:, grid.first_rows]), curvature)):
            sums = sums_of([(grid.first_rows, by_class)], None, outer=False)
        else:
            order = HESSIAN if curvature in ("expected", "observed") else GRADIENT
            use = functools.partial(sums_of, weights=rows.weights, outer=curvature == "outer")
            sums = functools.reduce(Sums.add, self._map(vector, rows, order, use, curvature == "expected"))
        gradient, information = sums.along(basis)
        finite = np.isfinite(sums.loglik) and np.isfinite(gradient).all() and np.isfinite(information).all()
        return Evaluation(float(sums.loglik) if finite else -np.inf, gradient, information)


def _variance_floors(layout: Layout, sample: Sample) -> dict[Slot, float]:
    """A factor that is integrated over cannot be exactly determined by other factors, or by an item."""
    if layout.structure.closed_form:
        return {}
    scales = dict.fromkeys([*layout.integrated, *layout.conditioned], 1.0)
    for item, responses in zip(layout.model.items, sample.responses):
        if item.normal and (seen := responses[~np.isnan(responses)]).size:
            scales[item.name] = float(seen.var()) or 1.0
    return {Slot("variance", name): float(np.log(NEARLY_ZERO * scale)) for name, scale in scales.items()}
