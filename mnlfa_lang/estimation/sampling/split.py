"""Split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal, 2014), for a posterior that is nearly normal.

The normal part moves position and momentum by an exact rotation, and only the rest is left to the leapfrog's kicks. So a
few long steps reach an independent draw. The kicks may follow a rough gradient: the exact density accepts the end.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mnlfa_lang.estimation.sampling.adaptation import DualAverage, better_metric, dispersed, window_lengths
from mnlfa_lang.estimation.sampling.density import LogPosterior
from mnlfa_lang.estimation.tuning import Sampler, SplitSampler
import os
E = lambda k, d: float(os.environ.get(k, d))

DIVERGENT = 1000.0  # an error in the energy, as in Stan and BlackJAX


class ChainStates(NamedTuple):
    """Each is [chain, ...], in the density's own coordinates."""

    positions: np.ndarray
    values: np.ndarray
    gradients: np.ndarray


class Trajectories(NamedTuple):
    """One of each chain. `path` has the states after each step."""

    path: list[ChainStates]
    rough_acceptance: np.ndarray  # by the rough density, so that only the step size bears on it
    acceptance: np.ndarray
    accepted: np.ndarray
    divergent: np.ndarray


class SplitChains:
    """The normal part is `centre` + `root` @ standard normals. The chains move in step, to share each call."""

    def __init__(
        self, density: LogPosterior, root: np.ndarray, count: int, seed: int, after_round: Callable[[], None]
    ) -> None:
        self.density, self.centre, self._after_round = density, np.zeros(len(root)), after_round
        self.step_size, self._rng = SplitSampler.first_step, np.random.default_rng(seed)
        starts = [dispersed(lambda at: density.rough(at[None] @ root.T)[0][0], len(root), self._rng) for _ in range(count)]
        positions = np.array(starts) @ root.T
        self._states = ChainStates(positions, *density.rough(positions))
        self._exact_values = self._exact(self._states)
        self._use(root, np.zeros(len(root)))

    def warm_up(self, count: int, acceptance: float) -> bool:
        """False, as soon as that shows, if the posterior is too far from normal."""
        visited: list[tuple[np.ndarray, np.ndarray]] = []
        for window, length in enumerate(window_lengths(count)):
            average = DualAverage(self.step_size, 1 - E("REJ", SplitSampler.rejection_share) * (1 - acceptance), E("GAIN", .15))
            accepted = 0.0
            for draw in range(length):
                found = self._transition(np.exp(average.log_size))
                average.update(float(found.rough_acceptance.mean()))
                accepted += found.acceptance.mean()
                if window or draw >= length // 5:
                    visited += [(each.positions[found.accepted], each.gradients[found.accepted]) for each in found.path]
                self._count(draw, length)
            self.step_size = min(float(np.exp(average.log_average)), SplitSampler.angle / SplitSampler.steps[0])
            if os.environ.get("V"): print("window", window, self.step_size, accepted/length)
            too_short = self.step_size < SplitSampler.angle / SplitSampler.steps[1]
            if window and (too_short or accepted < SplitSampler.least_acceptance * length):
                return False
            if sum(len(positions) for positions, _ in visited) > 1:
                self._fit_normal_part(*map(np.vstack, zip(*visited)))
        return True

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray, float]:
        """The positions [chain, draw, coordinate], which transitions diverged, and their mean number of steps."""
        positions, divergent, steps = [], [], 0
        for draw in range(count):
            found = self._transition(self.step_size)
            positions.append(self._states.positions)
            divergent.append(found.divergent)
            steps += len(found.path)
            self._count(draw, count)
        return np.stack(positions, axis=1), np.stack(divergent, axis=1), steps / count

    def _count(self, draw: int, count: int) -> None:
        if (draw + 1) % Sampler.round == 0 or draw + 1 == count:
            self._after_round()

    def _fit_normal_part(self, positions: np.ndarray, gradients: np.ndarray) -> None:
        """Its axes are those of what it leaves of the gradients."""
        root = self.root @ better_metric(positions @ self._inverse.T, gradients @ self.root)
        # The gradients' mean would be 0 but for sampling error, which it shares with the positions' mean.
        self.centre = positions.mean(axis=0) + root @ (gradients.mean(axis=0) @ root)
        left = gradients @ root + np.linalg.solve(root, (positions - self.centre).T).T
        variances, axes = np.linalg.eigh(left.T @ left / len(left))
        if os.environ.get("V"): print("left", variances.sum(), variances[-3:])
        self._use(root @ axes, variances)

    def _use(self, root: np.ndarray, misfits: np.ndarray) -> None:
        """A long tail takes several trajectories to cross. So a direction that fits badly keeps some of its momentum."""
        self.root, self._inverse = root, np.linalg.inv(root)
        self._persistence = np.clip(E("PERS", SplitSampler.persistence) * misfits, 0, E("MP", SplitSampler.most_persistence))
        self._speed = np.minimum((1 + np.abs(misfits)) ** E("INF", 0), 1.5)
        self._momenta = self._rng.standard_normal(self._states.positions.shape)

    def _transition(self, step_size: float) -> Trajectories:
        rng, start, kept = self._rng, self._states, self._persistence
        momenta = kept * self._momenta + np.sqrt(1 - kept**2) * rng.standard_normal(self._momenta.shape)
        angle = E("ANG", SplitSampler.angle) * rng.uniform(1 - SplitSampler.jitter, 1 + SplitSampler.jitter)
        steps = int(np.clip(angle / step_size + rng.random(), SplitSampler.steps[0], 2 * SplitSampler.steps[1]))
        path, last_momenta, lost = self._integrate(momenta, angle / steps * self._speed, steps)
        end, kinetic_gains = path[-1], ((last_momenta**2).sum(axis=1) - (momenta**2).sum(axis=1)) / 2
        exact_values = self._exact(end)
        gains = np.array([end.values - start.values, exact_values - self._exact_values]) - kinetic_gains
        divergent = lost | ~(gains > -DIVERGENT).all(axis=0)
        rough_acceptance, acceptance = np.where(divergent, 0.0, np.exp(np.minimum(gains, 0)))
        accepted = rng.random(len(acceptance)) < acceptance
        self._states = ChainStates(*(np.where(accepted, new.T, old.T).T for new, old in zip(end, start)))
        self._exact_values = np.where(accepted, exact_values, self._exact_values)
        self._momenta = np.where(accepted[:, None], last_momenta, -momenta)  # Horowitz (1991)
        return Trajectories(path, rough_acceptance, acceptance, accepted, divergent)

    def _integrate(self, momenta: np.ndarray, size: float, steps: int) -> tuple[list[ChainStates], np.ndarray, np.ndarray]:
        """With the last momenta, and which chains were lost on the way."""
        start, cosine, sine, path = self._states, np.cos(size), np.sin(size), []
        whitened, lost = (start.positions - self.centre) @ self._inverse.T, np.zeros(len(momenta), bool)
        kick = size / 2 * (start.gradients @ self.root + whitened)
        for _ in range(steps):
            momenta = momenta + kick
            whitened, momenta = cosine * whitened + sine * momenta, cosine * momenta - sine * whitened
            positions = self.centre + whitened @ self.root.T
            if lost.any():  # the likelihood can take very long over wild values
                positions[lost] = start.positions[lost]
            path.append(here := ChainStates(positions, *self.density.rough(positions)))
            kick = size / 2 * (here.gradients @ self.root + whitened)
            momenta = momenta + kick
            lost |= ~(here.values - start.values - (momenta**2).sum(axis=1) / 2 > -DIVERGENT - len(self.root))
        return path, momenta, lost

    def _exact(self, states: ChainStates) -> np.ndarray:
        return self.density.exact(states.positions) if self.density.exact else states.values
