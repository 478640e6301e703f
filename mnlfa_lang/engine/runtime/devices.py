"""Where kernels run: on threads of the CPU, or with each block's rows sharded over several devices."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.engine.runtime.cache import compiled, compiler_options
from mnlfa_lang.errors import OptionError

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_THREADS = 8  # more would only wait for the interpreter
EVERYWHERE = PartitionSpec()


def _rows_last(array: Array) -> PartitionSpec:
    return PartitionSpec(*[None] * (array.ndim - 1), "rows")


class Devices:
    def __init__(self, devices: list[Any]) -> None:
        self.count, self.accelerated = len(devices), devices[0].platform != "cpu"
        self.plain = self.count == 1 and not self.accelerated
        self._mesh, self._platform = Mesh(np.array(devices), ("rows",)), devices[0].platform
        self.first_local = jax.local_devices(backend=devices[0].platform)[0]
        self._sharded = functools.lru_cache(maxsize=64)(self._shard)

    def run(
        self, function: Callable[..., Any], static: tuple[Any, ...], by_row: tuple[np.ndarray, ...], *shared: Any
    ) -> Any:
        """`function(*static, *by_row, *shared)`, whose arguments [..., row] and results have the rows last."""
        if self.plain:
            return compiled(function, static, (*by_row, *shared))
        placed = tuple(jax.device_put(each, NamedSharding(self._mesh, _rows_last(each))) for each in by_row)
        return self._sharded(function, static)(placed, shared)

    def fetch(self, array: Array) -> np.ndarray:
        """Whole, on every host."""
        return np.asarray(array if self.plain or array.is_fully_addressable else self._gathered(array))

    def contract(self, values: Array, weights: np.ndarray) -> Array:
        """[..., row] by [k, row]. The result stays where the values are, so that only totals need leave a device."""
        if self.plain:
            return np.asarray(values).reshape(-1, values.shape[-1]) @ weights.T
        return self._contracted(values, jax.device_put(weights, NamedSharding(self._mesh, _rows_last(weights))))

    @functools.cached_property
    def _gathered(self) -> Callable[[Array], Array]:
        return jax.jit(lambda array: array, out_shardings=NamedSharding(self._mesh, EVERYWHERE))

    @functools.cached_property
    def _contracted(self) -> Callable[[Array, Array], Array]:
        return jax.jit(
            lambda values, weights: values.reshape(-1, values.shape[-1]) @ weights.T,
            out_shardings=NamedSharding(self._mesh, EVERYWHERE),
            compiler_options=compiler_options(self._platform),
        )

    def _shard(self, function: Callable[..., Any], static: tuple[Any, ...]) -> Callable[..., Any]:
        def local(by_row: tuple[Array, ...], shared: tuple[Any, ...]) -> Any:
            return function(*static, *by_row, *shared)

        def whole(by_row: tuple[Array, ...], shared: tuple[Any, ...]) -> Any:
            results = jax.eval_shape(local, by_row, shared)
            taken, given = jax.tree.map(_rows_last, (by_row, results))
            specs = {"in_specs": (taken, EVERYWHERE), "out_specs": given, "check_vma": False}
            return jax.shard_map(local, mesh=self._mesh, **specs)(by_row, shared)

        return jax.jit(whole, compiler_options=compiler_options(self._platform))

    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """In order. Sharded work stays on one thread, as every device must see it in the same order."""
        return in_parallel(work, tasks) if self.count == 1 else map(work, tasks)


@functools.cache
def devices_of(kind: str | None) -> Devices:
    """All that JAX has of a kind. Unless asked, a GPU is left alone: compiling for it outlasts most whole fits."""
    try:
        return Devices(jax.devices(kind or (None if jax.config.jax_platforms else "cpu")))  # type: ignore[attr-defined]
    except RuntimeError:
        extra = "tpu" if kind == "tpu" else "cuda13"
        remedy = f'Leave the device out to use the CPU, or install JAX for it: pip install "jax[{extra}]".'
        raise OptionError(f"JAX finds no {(kind or 'device').upper()} on this machine", remedy) from None


@functools.cache
def n_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) or 1 if given.isdigit() else min(cores, MAX_THREADS)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_threads(), thread_name_prefix="mnlfa")


@contextmanager
def kernel_settings() -> Iterator[None]:
    """Double precision, broadcasting and quiet NaNs. They hold for one thread, so each worker sets its own."""
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"), np.errstate(all="ignore"):
        yield


def in_parallel(work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Results come in order, so no sum depends on the threads, and only a few are ever waiting."""
    tasks = list(tasks)
    if len(tasks) < 2 or n_threads() < 2:
        yield from map(work, tasks)
        return

    waiting: deque[Future[Result]] = deque()
    for task in tasks:
        waiting.append(_pool().submit(copy_context().run, kernel_settings()(work), task))
        if len(waiting) > 2 * n_threads():
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


@contextmanager
def meanwhile(work: Callable[[], object] | None) -> Iterator[None]:
    """Does any work on another thread, and waits for it at the end, but not on Ctrl-C. Its errors are dropped."""
    pool = ThreadPoolExecutor(max_workers=1)
    if work:
        pool.submit(copy_context().run, work)
    yield
    pool.shutdown()
