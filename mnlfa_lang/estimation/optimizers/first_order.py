"""optax optimisers, on parameters that the information has preconditioned."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.errors import OptionError
from mnlfa_lang.estimation.tuning import Convergence
from mnlfa_lang.progress import Advance

Traceable = Callable[[Array], Array]


def maximise(
    objective: Traceable, vector: np.ndarray, directions: np.ndarray, optimizer: Any, advance: Advance, max_steps: int
) -> tuple[np.ndarray, int]:
    """The best vector found along preconditioned directions, and the number of steps.

    `optimizer` is "lbfgs" or an optax gradient transformation. optax traces its line search, so here the objective is
    a JAX function, and its gradient comes from `jax.grad`.
    """
    import optax

    if isinstance(optimizer, str):
        optimizer = optax.lbfgs()
    if not isinstance(optimizer, optax.GradientTransformation):
        remedy = 'Pass "newton", "lbfgs" or an optax optimiser such as optax.adam(0.1).'
        raise OptionError(f"the optimizer cannot be a {type(optimizer).__name__}", remedy)
    optimizer = optax.with_extra_args_support(optimizer)

    def loss(position: Array) -> Array:
        return -objective(vector + directions @ position)

    @jax.jit
    def step(position: Array, state: Any) -> tuple[Array, Any, Array, Array]:
        value, gradient = jax.value_and_grad(loss)(position)
        updates, state = optimizer.update(gradient, state, position, value=value, grad=gradient, value_fn=loss)
        return optax.apply_updates(position, updates), state, value, gradient @ gradient

    position = jnp.zeros(directions.shape[1])
    state, best, lowest, steps, since_best = optimizer.init(position), position, np.inf, 0, 0
    while steps < max_steps and since_best < Convergence.optax_patience:
        following, state, value, slope = step(position, state)
        steps, since_best = steps + 1, since_best + 1
        if float(value) < lowest:
            best, lowest, since_best = position, float(value), 0
        advance(f"log-likelihood {-lowest:.3f}")
        if not Convergence.squared_gradient < float(slope) < np.inf:
            break
        position = following
    return vector + directions @ np.asarray(best), steps
