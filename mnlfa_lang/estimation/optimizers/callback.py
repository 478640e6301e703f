"""A function of NumPy arrays, with its gradient, as a JAX function. So any objective suits optax and BlackJAX."""

from __future__ import annotations

import contextvars
from collections.abc import Callable

import jax
import numpy as np

from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.engine.runtime.devices import kernel_settings
from mnlfa_lang.estimation.optimizers.objective import Objective

ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]


class HostFunction:
    """It has one derivative.

    JAX would bury an error or Ctrl-C in one of its own, so those make every value NaN until `raise_any_failure`.
    """

    def __init__(self, function: ValueAndGradient) -> None:
        self.function, self._context = function, contextvars.copy_context()
        self._failure: BaseException | None = None
        self._traced = jax.custom_jvp(lambda at: self._call_back(at)[0])
        self._traced.defjvp(self._with_slope)

    @classmethod
    def of(cls, objective: Objective) -> HostFunction:
        return cls(lambda vector: objective.evaluate(vector, np.eye(len(vector)))[:2])

    def __call__(self, at: Array) -> Array:
        return self._traced(at)

    def raise_any_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _with_slope(self, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        both = self._call_back(primals[0])
        return both[0], both[1:] @ tangents[0]

    def _call_back(self, at: Array) -> Array:
        """The value, then the gradient. They pass as bits, since the callback's thread may be in single precision."""
        shape = jax.ShapeDtypeStruct((1 + len(at), 2), np.uint32)
        bits = jax.pure_callback(self._on_host, shape, jax.lax.bitcast_convert_type(at, np.uint32))
        return jax.lax.bitcast_convert_type(bits, np.float64)

    def _on_host(self, bits: Array) -> np.ndarray:
        found = np.full(1 + len(bits), np.nan)
        try:
            if not self._failure:
                with kernel_settings():
                    found[0], found[1:] = self._context.run(self.function, np.array(bits).view(float)[:, 0])
        except BaseException as failure:
            self._failure = failure
        return found.view(np.uint32).reshape(-1, 2)
