"""Assembles a structure's kernel, compiles it, and feeds it blocks of one fixed size."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from mnlfa_lang.compiler import kernel
from mnlfa_lang.compiler.arrays import Array
from mnlfa_lang.compiler.grids import Grid, make_grid, product_grid
from mnlfa_lang.compiler.kernel import Derivatives
from mnlfa_lang.compiler.positive import through_positive
from mnlfa_lang.compiler.products import Products
from mnlfa_lang.compiler.structure import Structure

# Each is used only where this JAX has it.
CPU_OPTIONS: dict[str, Any] = {
    # For products only: the library's reductions store what they sum, which is 40 times slower here.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_use_fusion_emitters": False,  # they double the time to compile
    "xla_cpu_prefer_vector_width": 512,
    # The one would undo `stored` before fusion; the other can take minutes to compile a sum over many nodes.
    "xla_disable_hlo_passes": "cse_barrier_expander,tree_reduction_rewriter",
}
BLOCKS_IN_FLIGHT = 3


class Nodes(NamedTuple):
    """How fine the integrals are."""

    items: int = 0  # nodes a dimension, or quasi-random points
    fine: int = 0  # in an aligned grid, the nodes at which items are evaluated if there are more of those
    products: int = 0
    seed: int = 0


class Grids(NamedTuple):
    items: Grid | None
    products: tuple[Array, Array] | None


@functools.lru_cache(maxsize=8)
def grids_for(structure: Structure, nodes: Nodes) -> Grids:
    items = None
    if quadrature := structure.quadrature:
        items = make_grid(quadrature.method, quadrature.n_axes, quadrature.n_sites, nodes.items, nodes.fine, nodes.seed)
    return Grids(items, product_grid(nodes.products, structure.n_conditioned)[1:] if structure.n_conditioned else None)


def derivatives(
    structure: Structure, order: int, slots: Array, responses: Array, grids: Grids, expected: Array
) -> Derivatives:
    """The whole kernel, as one traceable function."""

    def linear(order: int, slots: Array, responses: Array) -> Derivatives:
        prepared = kernel.prepare(structure, slots, responses)
        return kernel.finish(structure, order, prepared, slots, responses, grids.items, expected)

    def pairwise(slots: Array) -> Derivatives:
        if grids.products:
            return Products(structure, linear, slots, responses).derivatives(order, *grids.products)
        return linear(order, slots, responses)

    with jax.numpy_rank_promotion("allow"):  # with persons on the last axis, that is what broadcasting is for
        return through_positive(structure, order, pairwise, slots, expected) if structure.positive else pairwise(slots)


@functools.cache
def _compiler_options(platform: str) -> dict[str, Any]:
    def accepted(options: dict[str, Any]) -> bool:
        try:
            jax.jit(lambda: None).lower().compile(options)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if platform != "cpu":
        return {}
    return CPU_OPTIONS if accepted(CPU_OPTIONS) else {k: v for k, v in CPU_OPTIONS.items() if accepted({k: v})}


@functools.cache
def jitted(function: Callable[..., Any], n_static: int) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=range(n_static), compiler_options=_compiler_options(jax.default_backend()))


def run_block(
    structure: Structure, order: int, slots: Array, responses: Array, grids: Grids, expected: bool
) -> Derivatives:
    if structure.quadrature and not structure.n_conditioned and not structure.positive:
        prepared = jitted(kernel.prepare, 1)(structure, slots, responses)
        return jitted(kernel.finish, 2)(structure, order, prepared, slots, responses, grids.items, expected)
    return jitted(derivatives, 2)(structure, order, slots, responses, grids, expected)


def block_size(structure: Structure, grids: Grids) -> int:
    """It depends on the model and not on the data, and rarely on the nodes, so that little needs compiling anew."""
    floats = structure.n_slots**2
    if not (structure.quadrature and grids.items):
        return int(np.clip(2 ** int(np.log2(2**20 / floats)), 8, 128))
    grid = grids.items
    for items in structure.quadrature.sets:
        floats += items.n_inputs * items.n_items * (grid.outer if items.sites is None else grid.inner).shape[1]
    floats += grid.outer.shape[1] * structure.quadrature.n_axes**2 // 2
    return next((size for size in (256, 64, 16) if floats * size < 2**22), 8)


def padded(values: np.ndarray, size: int) -> np.ndarray:
    """A short last block repeats its last person."""
    short = size - values.shape[-1]
    return np.concatenate([values, np.repeat(values[..., -1:], short, axis=-1)], axis=-1) if short else values


def pipelined(results: Iterable[Any]) -> Iterator[Any]:
    """Start the next blocks before handing one over, so that the device works while NumPy does."""
    started: deque[Any] = deque()
    for result in results:
        started.append(result)
        if len(started) == BLOCKS_IN_FLIGHT:
            yield started.popleft()
    yield from started


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS's idle threads spin, and starve JAX's."""
    return _thread_pools().limit(limits=1, user_api="blas")


@contextmanager
def computing() -> Iterator[None]:
    """Double precision, for this work only."""
    with one_blas_thread(), jax.enable_x64(True), jax.numpy_rank_promotion("allow"), np.errstate(all="ignore"):
        yield
