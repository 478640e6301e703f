"""Chains of BlackJAX's no-U-turn sampler, on any log-density that JAX can differentiate.

They start from a normal approximation, so a short warm-up only has to correct its metric and find a step size.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc.hmc import HMCState

from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.engine.runtime.cache import compiler_options
from mnlfa_lang.estimation.optimizers.callback import ValueAndGradient
from mnlfa_lang.estimation.sampling.adaptation import DualAverage, better_metric, dispersed, n_rounds, window_lengths
from mnlfa_lang.estimation.tuning import Sampler


class Target(NamedTuple):
    """`on_host` is `log_density` with its gradient, for the starts: tracing it again would take longer than they do."""

    log_density: Callable[[Array], Array]
    on_host: ValueAndGradient
    centre: np.ndarray
    root: np.ndarray
    device: Any


class Transitions(NamedTuple):
    """Each is [chain, draw, ...]. `whitened` and `gradients` are in the metric's coordinates."""

    whitened: np.ndarray
    gradients: np.ndarray
    divergent: np.ndarray
    steps: np.ndarray


class Chains:
    """A position is the target's `centre` + `root` @ whitened.

    `each_chain` maps over the chains, and `after_round` follows every few draws. Each chain has its own random numbers,
    so no draw depends on how many threads there are.
    """

    def __init__(
        self,
        target: Target,
        seeds: list[np.random.SeedSequence],
        each_chain: Callable[[Callable[[int], None], Iterable[int]], Iterator[None]],
        after_round: Callable[[], None],
    ) -> None:
        self.target, self.root, self._each_chain, self._after_round = target, target.root, each_chain, after_round
        self.step_size = min(1.0, 1.2 * len(target.centre) ** -0.25)  # about right for a standard normal
        self._rngs = [np.random.default_rng(seed) for seed in seeds]
        self._states = [self._dispersed(rng) for rng in self._rngs]
        self._step = jax.jit(self._transition, compiler_options=compiler_options(target.device.platform))

    def warm_up(self, count: int, acceptance: float) -> None:
        lengths = window_lengths(count)
        for window, length in enumerate(lengths, start=1):
            averages = [DualAverage(self.step_size, acceptance) for _ in self._states]
            found = self._run(length, averages)
            self.step_size = float(np.exp(np.mean([each.log_average for each in averages])))
            if window < len(lengths):
                change = better_metric(*(each[:, length // 5 :].reshape(-1, len(self.root)) for each in found[:2]))
                self.root = self.root @ change
                self._states = [
                    HMCState(np.linalg.solve(change, whitened), value, gradient @ change)
                    for whitened, value, gradient in self._states
                ]

    def sample(self, count: int) -> Transitions:
        return self._run(count, None)

    def positions(self, found: Transitions) -> np.ndarray:
        """[draw, coordinate], through each chain in turn."""
        return self.target.centre + found.whitened.reshape(-1, len(self.root)) @ self.root.T

    def _dispersed(self, rng: np.random.Generator) -> HMCState:
        def on_host(whitened: np.ndarray) -> tuple[float, np.ndarray]:
            return self.target.on_host(self.target.centre + self.root @ whitened)

        value, gradient = on_host(start := dispersed(lambda at: on_host(at)[0], len(self.root), rng))
        return HMCState(start, np.float64(value), gradient @ self.root)

    def _transition(self, state: HMCState, seed: Array, root: Array, step_size: Array) -> tuple[Any, ...]:
        def log_density(whitened: Array) -> Array:
            value = self.target.log_density(self.target.centre + root @ whitened)
            return jnp.where(jnp.isfinite(value), value, -jnp.inf)

        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        state, info = blackjax.nuts.build_kernel()(key, state, log_density, step_size, jnp.ones(len(root)))
        return state, info.is_divergent, info.num_integration_steps, jnp.nan_to_num(info.acceptance_rate)

    def _run(self, count: int, averages: list[DualAverage] | None) -> Transitions:
        """With `averages`, the step size adapts."""
        root = jax.device_put(self.root, self.target.device)
        seeds = [rng.integers(2**32, size=(count, 2), dtype=np.uint32) for rng in self._rngs]
        found: list[list[Any]] = [[] for _ in seeds]

        def go_on(chain: int) -> None:
            for seed in seeds[chain][len(found[chain]) :][: Sampler.round]:
                size = np.exp(averages[chain].log_size) if averages else np.float64(self.step_size)
                state, divergent, steps, accepted = jax.device_get(self._step(self._states[chain], seed, root, size))
                self._states[chain] = state
                found[chain].append((state.position, state.logdensity_grad, divergent, steps))
                if averages:
                    averages[chain].update(float(accepted))

        for _ in range(n_rounds(count)):
            list(self._each_chain(go_on, range(len(seeds))))
            self._after_round()
        return Transitions(*(np.array([[draw[at] for draw in chain] for chain in found]) for at in range(4)))
