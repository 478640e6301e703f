"""optax optimisers, on parameters that the information has preconditioned."""

from typing import Any

import jax
import numpy as np

from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.engine.runtime.cache import cpu
from mnlfa_lang.errors import OptionError
from mnlfa_lang.estimation.optimizers.callback import HostFunction
from mnlfa_lang.estimation.optimizers.objective import Objective, preconditioner
from mnlfa_lang.estimation.tuning import Convergence
from mnlfa_lang.progress import Advance


def maximise(
    objective: Objective, vector: np.ndarray, basis: np.ndarray, optimizer: Any, advance: Advance, max_steps: int
) -> tuple[np.ndarray, int]:
    """The best vector found along preconditioned directions, and the number of steps.

    `optimizer` is "lbfgs" or an optax gradient transformation. optax traces its line search, so it calls the objective
    back.
    """
    import optax

    if isinstance(optimizer, str):
        optimizer = optax.lbfgs()
    if not isinstance(optimizer, optax.GradientTransformation):
        remedy = 'Pass "newton", "lbfgs" or an optax optimiser such as optax.adam(0.1).'
        raise OptionError(f"the optimizer cannot be a {type(optimizer).__name__}", remedy)
    optimizer, host = optax.with_extra_args_support(optimizer), HostFunction.of(objective)
    directions = preconditioner(objective, vector, basis)

    def loss(position: Array) -> Array:
        return -host(vector + directions @ position)

    @jax.jit
    def step(position: Array, state: Any) -> tuple[Array, Any, Array, Array]:
        value, gradient = jax.value_and_grad(loss)(position)
        updates, state = optimizer.update(gradient, state, position, value=value, grad=gradient, value_fn=loss)
        return optax.apply_updates(position, updates), state, value, gradient @ gradient

    position = jax.device_put(
        np.zeros(directions.shape[1]), cpu()
    )  # a callback cannot use the device that waits for it
    state, best, lowest, steps, since_best = optimizer.init(position), position, np.inf, 0, 0
    while steps < max_steps and since_best < Convergence.optax_patience:
        following, state, value, slope = step(position, state)
        steps, since_best, value = steps + 1, since_best + 1, float(value)
        host.raise_any_failure()
        if value < lowest:
            best, lowest, since_best = position, value, 0
        advance(f"objective {-lowest:.3f}")
        if not Convergence.squared_gradient < float(slope) < np.inf:
            break
        position = following
    return vector + directions @ np.asarray(best), steps
