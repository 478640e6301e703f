"""The compiled model as pure JAX functions of the parameter vector, for tools that embed the compiler."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from mnlfa_lang.data.compression import Rows
from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.engine.kernels.kernel import GRADIENT, HESSIAN, VALUE, Derivatives
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.runtime.runner import block_size, derivatives, grids_for
from mnlfa_lang.engine.totals import in_blocks
from mnlfa_lang.errors import ModelError
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.validation import refuse_nesting

Function = Callable[[Array], Array]
Pair = tuple[Array, Array]


class Program:
    """The log-likelihood as JAX functions, from `compile` or `Fit.program`.

    They work under `jit`, `grad`, `vmap` and `hessian`. They compute in double precision whatever JAX's setting, and
    answer in the precision of their argument.

    Attributes
    ----------
    model
        The IR.
    start
        A starting vector.
    names
        The parameter behind each entry of the vector.
    rows
        The used rows' positions in the data.
    """

    def __init__(self, likelihood: Likelihood, start: np.ndarray) -> None:
        refuse_nesting(likelihood.model, "a JAX program", "Use `fit` as it is.")
        likelihood.sample.require_complete("a Program")
        self._likelihood = likelihood
        self.model: Model = likelihood.model
        self.start: np.ndarray = start
        self.names: tuple[str, ...] = likelihood.parameters.names
        self.rows: np.ndarray = likelihood.sample.rows
        rows, persons = likelihood.rows, likelihood.persons
        self._total = _in_double(jax.jit(lambda vector: self._by_row(vector, rows) @ rows.weights))
        self._persons = _in_double(jax.jit(lambda vector: self._by_row(vector, persons) * persons.weights))

    def loglik(self, vector: Array) -> Array:
        """The log-likelihood.

        Parameters
        ----------
        vector
            The free parameters, shaped like `start`: variances as logarithms, and untied covariances as Fisher's z.

        Returns
        -------
        scalar array
            It is -inf where the parameters describe no distribution.
        """
        return self._total(self._checked(vector))

    def loglik_rows(self, vector: Array) -> Array:
        """Each used row's share of the log-likelihood.

        Parameters
        ----------
        vector
            The free parameters, shaped like `start`: variances as logarithms, and untied covariances as Fisher's z.

        Returns
        -------
        array
            One value for each of `rows`, with its weight included.
        """
        return self._persons(self._checked(vector))

    def values(self, vector: Array) -> Array:
        """The parameters on their reported scales.

        Parameters
        ----------
        vector
            The free parameters, shaped like `start`: variances as logarithms, and untied covariances as Fisher's z.

        Returns
        -------
        array
            One value for each row of `model.parameters`.
        """
        return _in_double(functools.partial(self._likelihood.parameters.values, xp=jnp))(self._checked(vector))

    def constraints(self, vector: Array) -> tuple[Array, Array]:
        """The constraints that the vector does not keep by itself.

        Parameters
        ----------
        vector
            The free parameters, shaped like `start`: variances as logarithms, and untied covariances as Fisher's z.

        Returns
        -------
        tuple of two arrays
            The values that must be 0, and those that must be at least 0.
        """
        parameters = self._likelihood.parameters
        found = _in_double(functools.partial(parameters.constraint_values, xp=jnp))(self._checked(vector))
        equality = np.array([constraint.equality for constraint in parameters.constraints], bool)
        return found[equality], found[~equality]

    def _checked(self, vector: Array) -> Array:
        vector = vector if isinstance(vector, jax.Array) else np.asarray(vector, float)
        if vector.shape != self.start.shape:
            remedy = "Pass one shaped like `program.start`, and use jax.vmap for several."
            raise ModelError(f"the parameter vector has the shape {vector.shape}, not {self.start.shape}", remedy)
        return vector

    def _by_row(self, vector: Array, rows: Rows) -> Array:
        structure, count = self._likelihood.structure, len(rows.weights)
        grids = grids_for(structure, self._likelihood.plan)
        size = min(block_size(structure, grids), count)

        loglik = _differentiable(functools.partial(derivatives, structure, grids=grids, expected=False))
        predictor = self._likelihood.coefficients.at(vector, jnp)
        blocks = in_blocks(rows.design, size), in_blocks(rows.responses, size)
        found = lax.map(lambda block: loglik(predictor(block[0]), block[1]), blocks)
        return jnp.where(jnp.isnan(found), -jnp.inf, found).ravel()[:count]


def _differentiable(kernel: Callable[[int, Array, Array], Derivatives]) -> Callable[[Array, Array], Array]:
    """Hands JAX the kernel's own derivatives, which cost far less time and memory than reverse mode through it."""

    @jax.custom_jvp
    def loglik(slots: Array, responses: Array) -> Array:
        return kernel(VALUE, slots, responses).loglik

    @jax.custom_jvp
    def with_gradient(slots: Array, responses: Array) -> tuple[Array, Array]:
        return kernel(GRADIENT, slots, responses)[:2]

    @loglik.defjvp
    def first(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
        value, gradient = with_gradient(*primals)
        return value, (gradient * tangents[0]).sum(axis=0)

    @with_gradient.defjvp
    def second(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Pair, Pair]:
        value, gradient, hessian = kernel(HESSIAN, *primals)
        return (value, gradient), ((gradient * tangents[0]).sum(axis=0), jnp.einsum("stp,tp->sp", hessian, tangents[0]))

    return loglik


def _batched_in_double(function: Function) -> Function:
    """`vmap` would otherwise replay the traced function outside the scope that allows double precision."""

    @custom_vmap
    def scoped(vector: Array) -> Array:
        with jax.enable_x64(True):
            return function(jnp.asarray(vector, np.float64)).astype(vector.dtype)

    @scoped.def_vmap
    def batched(size: int, is_batched: list[bool], vectors: Array) -> tuple[Array, bool]:
        return _batched_in_double(jax.vmap(function))(vectors), True

    return scoped


def _in_double(function: Function) -> Function:
    """Where JAX is in single precision, each derivative too is taken inside the scope that allows double."""

    @jax.custom_jvp
    def scoped(vector: Array) -> Array:
        return _batched_in_double(function)(vector)

    @scoped.defjvp
    def slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value = scoped(*primals)
        jacobian = _in_double((jax.jacfwd if value.ndim else jax.grad)(function))(*primals)
        return value, jnp.tensordot(jacobian, tangents[0], axes=1, precision="highest")

    def call(vector: Array) -> Array:
        if jax.config.jax_enable_x64:  # type: ignore[attr-defined]
            return function(jnp.asarray(vector, np.float64))
        if isinstance(vector, np.ndarray):
            with jax.enable_x64(True):
                return np.asarray(function(jnp.asarray(vector)))[()]
        return scoped(vector)

    return call
