"""Some whole units at one vector: runs the two levels' kernels in turn, and sums between them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from mnlfa_lang.compiler.coefficients import Predictor
from mnlfa_lang.compiler.levels import LevelLayout
from mnlfa_lang.compiler.plan import IntegrationPlan
from mnlfa_lang.compiler.tuning import NestedNodes
from mnlfa_lang.engine.kernels.kernel import HESSIAN, VALUE
from mnlfa_lang.engine.nested import between, row_integral, within
from mnlfa_lang.engine.nested.batches import Batch, block_size
from mnlfa_lang.engine.nested.grids import N_ROTATIONS, Nodes, is_spherical, normal_nodes, rotations
from mnlfa_lang.engine.nested.placement import RowPlacement, place
from mnlfa_lang.engine.nested.scores import Scores
from mnlfa_lang.engine.runtime.cache import compiled, kernel_for
from mnlfa_lang.engine.runtime.runner import padded

Blocks = Iterator[tuple[slice, Scores]]


class TwoLevels(NamedTuple):
    within: LevelLayout
    between: LevelLayout


def in_blocks(
    function: Callable[..., Any], static: tuple[Any, ...], size: int, by_row: tuple[Any, ...], *shared: Any
) -> Iterator[tuple[slice, Any]]:
    """`function(*static, *by_row, *shared)` on blocks of one size. Arguments and results have the rows last."""
    leaves, tree = jax.tree.flatten(by_row)
    count = leaves[0].shape[-1]
    for start in range(0, count, size):
        span = slice(start, min(start + size, count))
        block = jax.tree.unflatten(tree, [padded(leaf[..., span], size) for leaf in leaves])
        found, shape = jax.tree.flatten(compiled(function, static, (*block, *shared)))
        yield span, jax.tree.unflatten(shape, [np.asarray(each)[..., : span.stop - start] for each in found])


def at_once(
    function: Callable[..., Any], static: tuple[Any, ...], size: int, by_row: tuple[Any, ...], *shared: Any
) -> Any:
    blocks = [found for _, found in in_blocks(function, static, size, by_row, *shared)]
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *blocks) if len(blocks) > 1 else blocks[0]


def compile_closed_form(levels: TwoLevels) -> None:
    """The two kernels of the information, from the shapes of their arguments alone."""
    lower, upper, size = levels.within.kernel, levels.between.kernel, len(levels.within.kernel.effects)

    def blanks(level: LevelLayout, *shapes: list[int]) -> tuple[np.ndarray, ...]:
        count = block_size(level.kernel, HESSIAN)
        return tuple(np.empty((*shape, count)) for shape in ([len(level.places)], [len(level.responses)], *shapes))

    units = between.Units(*blanks(levels.between, [size], [size, size], [size, size], [size]))
    kernel_for(between.scores, (upper, HESSIAN), (units, None, None, None), tuple)
    kernel_for(within.normal_scores, (lower, HESSIAN), blanks(levels.within, [size, 1 + size]), tuple)


class UnitPosterior:
    """The units' log-likelihoods, and unless there is a closed form their `weights` at the `outer` nodes."""

    def __init__(
        self,
        levels: TwoLevels,
        plan: IntegrationPlan,
        batch: Batch,
        predictor: Predictor,
        outer: Nodes | None = None,
        rotation: np.ndarray | None = None,
    ) -> None:
        self.batch, self.lower, self.upper = batch, levels.within.kernel, levels.between.kernel
        whole, size = predictor(batch.design), len(self.lower.effects)
        self.rows = levels.within.slots(whole), batch.responses[levels.within.responses]
        self.outer: Nodes | None = None
        self.inner: Nodes | None = None
        self.weights: np.ndarray | None = None
        self.placement: RowPlacement | None = None
        evidence = at_once(within.evidence, (self.lower,), block_size(self.lower, VALUE), self.rows)
        if rotation is None:
            rotation = _rotations(size, batch.total(batch.digits), is_spherical(size) and bool(plan.units))
        self.units = between.Units(
            levels.between.slots(whole[:, batch.starts]),
            batch.responses[levels.between.responses][:, batch.starts],
            batch.total(evidence.slope),
            batch.total(evidence.curvature),
            rotation,
            between.floors(self.lower, self.upper, len(batch.starts)),
        )
        self.loglik = batch.total(evidence.loglik)
        if self.lower.structure.quadrature:
            self._place(evidence)
        self.effects = at_once(between.effects, (self.upper,), block_size(self.upper, VALUE), (self.units,))
        self.loglik = self.loglik + self.effects.loglik
        self.to_effects = np.concatenate([self.effects.centre[:, None], self.effects.root], axis=1)[..., batch.units]
        if self.placement:
            self._integrate(plan, outer or normal_nodes(size, plan.units))

    def _place(self, evidence: within.Evidence) -> None:
        batch, units = self.batch, self.units
        nothing = units._replace(slope=0 * units.slope, curvature=0 * units.curvature)
        prior = at_once(between.effects, (self.upper,), block_size(self.upper, VALUE), (nothing,))
        by_row = (*self.rows, evidence, prior.centre[:, batch.units], prior.root[..., batch.units])
        # Each row that fills the block is a unit of its own.
        filled = np.concatenate([batch.units, len(batch.starts) + np.arange(batch.size - len(batch.units))])
        self.placement = at_once(place, (self.lower,), batch.size, by_row, filled.astype(np.int32))
        slope, curvature = (batch.total(each) for each in (self.placement.slope, self.placement.curvature))
        self.units = units._replace(slope=units.slope + slope, curvature=units.curvature + curvature)

    def _integrate(self, plan: IntegrationPlan, outer: Nodes) -> None:
        assert self.placement
        size = len(self.placement.centre)
        self.follow = not plan.fine or self._aliasing(plan.fine) > NestedNodes.aliasing
        self.outer, self.inner = outer, normal_nodes(size, plan.items if self.follow else plan.fine)
        rotation = _rotations(size, self.batch.digits, is_spherical(size))
        self.placed = row_integral.Placed(*self.rows, self.to_effects, self.placement, rotation)
        static, nodes = (self.lower, self.follow), (self.outer, self.inner)
        by_row = at_once(row_integral.logliks, static, self.row_block(VALUE), (self.placed,), *nodes)
        logarithms = self.batch.total(by_row)
        peak = logarithms.max(axis=0)
        total = (weights := np.exp(logarithms - peak) * outer.weights[:, None]).sum(axis=0)
        self.loglik, self.weights = self.loglik + peak + np.log(total), weights / total

    def _aliasing(self, count: int) -> float:
        """About a row's error on nodes that stay in place, from how much of their width one unit's node uses."""
        assert self.placement
        own = np.einsum("iir->ir", self.placement.covariance)
        followed = (np.einsum("aer,ezr->azr", self.placement.gain, self.to_effects[:, 1:]) ** 2).sum(axis=1)
        return float(np.exp(-2 * count * own / (own + followed)).mean())

    def row_block(self, order: int) -> int:
        if not (self.outer and self.inner):
            return block_size(self.lower, order)
        return block_size(self.lower, order, len(self.outer.weights), len(self.inner.weights), self.follow)

    def scores(self, order: int) -> tuple[Blocks, Blocks]:
        """The rows' and the units'. The rows' have to be read first, as the units' can need their slopes."""
        size = len(self.lower.effects)
        slopes = np.zeros((size, *self.weights.shape)) if self.weights is not None and is_spherical(size) else None
        block = block_size(self.upper, order, len(self.outer.weights) if self.outer else 0)
        by_unit = in_blocks(between.scores, (self.upper, order), block, (self.units, self.weights, slopes), self.outer)
        return self._row_scores(order, slopes), by_unit

    def _row_scores(self, order: int, slopes: np.ndarray | None) -> Blocks:
        size = self.row_block(order)
        if self.weights is None:
            yield from in_blocks(within.normal_scores, (self.lower, order), size, (*self.rows, self.to_effects))
            return
        static, by_row = (self.lower, self.follow, order), (self.placed, self.weights[:, self.batch.units])
        for span, found in in_blocks(row_integral.scores, static, size, by_row, self.outer, self.inner):
            if slopes is not None:
                self.batch.add(slopes, span, found.slopes)
            yield span, found


def _rotations(size: int, digits: np.ndarray, sampled: bool) -> np.ndarray:
    if not sampled:
        return np.broadcast_to(np.eye(size)[:, :, None], (size, size, len(digits)))
    return rotations(size)[:, :, (digits % N_ROTATIONS).astype(int)]
