"""Assembles a structure's kernel, compiles it, and feeds it blocks of one fixed size."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from mnlfa_lang.compiler.plan import IntegrationPlan
from mnlfa_lang.compiler.structure import Structure
from mnlfa_lang.engine.kernels import factored, kernel
from mnlfa_lang.engine.kernels.adaptation import Placement
from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.engine.kernels.kernel import Derivatives
from mnlfa_lang.engine.kernels.positive import chain_rule, pairwise_slots, through_positive
from mnlfa_lang.engine.kernels.products import Products
from mnlfa_lang.engine.quadrature.grids import NodeGrid, make_grid, product_grid
from mnlfa_lang.engine.runtime import host
from mnlfa_lang.engine.runtime.cache import compiled, cpu, kernel_for, traced
from mnlfa_lang.engine.runtime.devices import Devices, kernel_settings
from mnlfa_lang.engine.runtime.forking import refuse_fork

ACCELERATOR_FLOATS, ACCELERATOR_ROWS = 2**26, 8192  # in one device's block
FACTORED_FLOATS = 20  # for each slot
COPULA_ARRAYS = 8  # that a correlated residual's derivatives store for each of another item's


class Grids(NamedTuple):
    items: NodeGrid | None
    products: tuple[Array, Array] | None


@functools.lru_cache(maxsize=8)
def grids_for(structure: Structure, plan: IntegrationPlan) -> Grids:
    items = None
    if quadrature := structure.quadrature:
        items = make_grid(quadrature.method, quadrature.n_axes, quadrature.n_sites, plan.items, plan.fine, plan.seed)
    return Grids(items, product_grid(plan.products, structure.n_conditioned)[1:] if structure.n_conditioned else None)


@functools.lru_cache(maxsize=8)
def _on_device(structure: Structure, plan: IntegrationPlan) -> Grids:
    with jax.enable_x64(True):
        return jax.device_put(grids_for(structure, plan), cpu())


def derivatives(
    structure: Structure,
    order: int,
    slots: Array,
    responses: Array,
    grids: Grids,
    expected: Array,
    placement: Placement | None = None,
) -> Derivatives:
    """The whole kernel, as one traceable function."""

    def linear(order: int, slots: Array, responses: Array) -> Derivatives:
        prepared = kernel.prepare(structure, slots, responses, placement)
        return kernel.finish(structure, order, slots, responses, grids.items, expected, prepared)

    def pairwise(slots: Array) -> Derivatives:
        if grids.products:
            return Products(structure, linear, slots, responses).derivatives(order, *grids.products)
        return linear(order, slots, responses)

    with jax.numpy_rank_promotion("allow"):  # with persons on the last axis, that is what broadcasting is for
        return (
            through_positive(structure, order, pairwise, slots, expected) if structure.transformed else pairwise(slots)
        )


class Runner:
    """A structure's kernels for a plan's own nodes, on given devices. They take blocks of `size` rows."""

    def __init__(
        self,
        structure: Structure,
        plan: IntegrationPlan,
        devices: Devices,
        many_rows: bool,
        order: int,
        factored: bool = False,
    ) -> None:
        self.structure, self.devices, self.grids = structure, devices, grids_for(structure, plan)
        self.plan, self.factored = plan, factored
        self.size = block_size(structure, self.grids, devices.accelerated, many_rows, order, factored) * devices.count
        # Only one of the parts then depends on the nodes.
        self._in_parts = devices.plain and bool(structure.quadrature) and not structure.n_conditioned

    @functools.cached_property
    def placed_grids(self) -> Grids:
        return _on_device(self.structure, self.plan) if self.devices.plain else self.grids

    def derivatives(self, order: int, slots: np.ndarray, responses: np.ndarray, expected: bool) -> Derivatives:
        structure, grids, flag = self.structure, self.placed_grids, np.bool_(expected)
        if not self._in_parts:
            return self.devices.run(derivatives, (structure, order), (slots, responses), grids, flag)
        pairwise = compiled(pairwise_slots, (structure,), (slots,)) if structure.transformed else slots
        prepared = compiled(kernel.prepare, (structure,), (pairwise, responses))
        if self.factored and order == kernel.HESSIAN:
            found = compiled(factored.finish, (structure,), (slots, responses, grids.items), prepared)
            return found._replace(hessian=found.hessian._replace(positions=factored.positions(structure)))
        inner = compiled(kernel.finish, (structure, order), (pairwise, responses, grids.items, flag), prepared)
        needs_chain = structure.transformed and order > kernel.VALUE
        return compiled(chain_rule, (structure, order), (slots, flag), inner) if needs_chain else inner

    def compile(self, order: int, n_responses: int) -> None:
        """Ahead of its use. Shapes stand in for `prepare`'s results, so that the two compile at the same time."""
        if self._in_parts:
            rows = np.zeros((self.structure.n_slots, self.size)), np.zeros((n_responses, self.size))

            def prepared() -> tuple:
                return (traced(kernel.prepare, (self.structure,), rows).out_info,)

            if self.factored:
                kernel_for(factored.finish, (self.structure,), (*rows, self.grids.items), prepared)
            else:
                kernel_for(kernel.finish, (self.structure, order), (*rows, self.grids.items, np.bool_(False)), prepared)


def block_size(
    structure: Structure,
    grids: Grids,
    accelerated: bool = False,
    many_rows: bool = False,
    order: int = kernel.HESSIAN,
    factored: bool = False,
) -> int:
    """It hardly depends on the data, and rarely on the nodes, so that little needs compiling anew."""
    floats, grid = structure.n_slots * (FACTORED_FLOATS if factored else structure.n_slots), grids.items
    if structure.quadrature and grid:
        on_grid = not accelerated and structure.quadrature.method != "qmc"
        for items in structure.quadrature.sets:
            nodes = (grid.outer if items.sites is None else grid.inner).shape[1]
            floats += items.n_inputs * items.n_items * nodes * (COPULA_ARRAYS if items.n_shared and on_grid else 1)
        floats += grid.outer.shape[1] * structure.quadrature.n_axes**2 // 2
    if accelerated:
        return int(np.clip(2 ** int(np.log2(ACCELERATOR_FLOATS / floats)), 8, ACCELERATOR_ROWS))
    if structure.quadrature and grid and structure.quadrature.method == "qmc":
        n_sampled = sum(items.n_items for items in structure.quadrature.sets if items.sites is None)
        floats = floats if order == kernel.HESSIAN else grid.outer.shape[1] * (n_sampled + structure.quadrature.n_axes)
        return next((size for size in (64, 32, 16)[bool(n_sampled) :] if floats * size < 2**22), 8)
    if grid:
        return next((size for size in (256, 64, 16) if floats * size < 2**22), 8)
    if order < kernel.HESSIAN:
        return 256 if many_rows else 64 if floats < 2**13 else 32
    return int(np.clip(2 ** int(np.log2(2 ** (20 if many_rows else 18) / floats)), 8, 256 if many_rows else 64))


def padded(values: np.ndarray, size: int) -> np.ndarray:
    """As contiguous doubles. A short last block repeats its last person."""
    block, count = np.empty((*values.shape[:-1], size)), values.shape[-1]
    block[..., :count], block[..., count:] = values, values[..., -1:]
    return block


@functools.lru_cache(maxsize=1)
def _thread_pools(scipy_modules: tuple[bool, ...]) -> ThreadpoolController:
    """SciPy brings a BLAS of its own, so they are found again once it is imported."""
    return ThreadpoolController()


_limiting_blas = threading.Lock()
_limits: ContextVar[ExitStack | None] = ContextVar("limits", default=None)


def _limit_blas() -> None:
    if stack := _limits.get():
        pools = _thread_pools(tuple(f"scipy.{name}" in sys.modules for name in ("linalg", "special")))
        stack.enter_context(pools.limit(limits=1, user_api="blas"))


@functools.cache
def lapack() -> Any:
    """SciPy's, which only large models import. The work that first asks for it limits its threads too."""
    from scipy.linalg import lapack

    _limit_blas()
    return lapack


@contextmanager
def computing() -> Iterator[None]:
    """Double precision, for this work only. BLAS keeps to one thread, as its idle ones spin and starve JAX's."""
    refuse_fork()
    with ExitStack() as stack:
        # The limit holds for the whole process, so only the thread that set it may lift it.
        if host.allows("limit_blas") and _limiting_blas.acquire(blocking=False):
            stack.callback(_limiting_blas.release)
            stack.callback(_limits.reset, _limits.set(stack))
            _limit_blas()
        with kernel_settings():
            yield
