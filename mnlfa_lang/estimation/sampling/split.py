"""Split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal, 2014), for a posterior that is nearly normal.

The normal part moves position and momentum by an exact rotation, and only the rest is left to the leapfrog's kicks. So
a few long steps reach an independent draw. The kicks may follow a rough gradient, as the exact density accepts the end.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mnlfa_lang.estimation.sampling.adaptation import DualAverage, better_metric, dispersed, window_lengths
from mnlfa_lang.estimation.sampling.density import LogPosterior
from mnlfa_lang.estimation.tuning import Sampler, SplitSampler

DIVERGENT = 1000.0  # an error in the energy, as in Stan and BlackJAX


class ChainStates(NamedTuple):
    """Each is [chain, ...], by the rough density and in its own coordinates."""

    positions: np.ndarray
    values: np.ndarray
    gradients: np.ndarray


class Trajectories(NamedTuple):
    """One of each chain. `path` has the states after each step. `errors` are in the energy, and infinite if lost."""

    path: list[ChainStates]
    momenta: np.ndarray
    errors: np.ndarray


class Moves(NamedTuple):
    """What became of those."""

    path: list[ChainStates]
    rough_acceptance: np.ndarray  # by the rough density, so that only the step size bears on it
    accepted: np.ndarray
    lost: np.ndarray
    divergent: np.ndarray  # lost with short steps too


class SplitChains:
    """The normal part is `centre` + `root` @ standard normals. The chains move in step, to share each call.

    `after_round` follows every few draws.
    """

    def __init__(
        self, density: LogPosterior, root: np.ndarray, count: int, seed: int, after_round: Callable[[], None]
    ) -> None:
        def value(whitened: np.ndarray) -> float:
            return density.rough(whitened[None] @ root.T)[0][0]

        self.density, self.centre, self._after_round = density, np.zeros(len(root)), after_round
        self.step_size, self._rng = SplitSampler.first_step, np.random.default_rng(seed)
        positions = np.array([dispersed(value, len(root), self._rng) for _ in range(count)]) @ root.T
        self._states = ChainStates(positions, *density.rough(positions))
        self._exact_values = self._exact(self._states)
        self._use(root, np.zeros(len(root)))

    def warm_up(self, count: int) -> bool:
        """False, as soon as that shows, if the posterior is too far from normal."""
        shortest, longest = (
            SplitSampler.angle / steps for steps in (SplitSampler.most_steps, SplitSampler.least_steps)
        )
        visited: list[tuple[np.ndarray, np.ndarray]] = []
        for window, length in enumerate(window_lengths(count)):
            average, accepted = DualAverage(self.step_size, SplitSampler.acceptance, SplitSampler.shrinkage), 0.0
            for draw in self._counted(length):
                found = self._transition(np.exp(average.log_size))
                average.update(float(found.rough_acceptance.mean()))
                accepted += found.accepted.mean()
                if window or draw >= length // 5:  # the states on the way are as good a sample as the draws
                    visited += [(each.positions[found.accepted], each.gradients[found.accepted]) for each in found.path]
            self.step_size = min(float(np.exp(average.log_average)), longest)
            if sum(len(positions) for positions, _ in visited) > 1:
                self._fit_normal_part(*map(np.vstack, zip(*visited)))
            labours = self.step_size < shortest or accepted < SplitSampler.least_acceptance * length
            if (window and labours) or self._misfit > SplitSampler.most_misfit:
                return False
        return True

    def sample(self, count: int) -> tuple[np.ndarray, float] | None:
        """The positions [chain, draw, coordinate] and the mean number of steps. None at a sign of a wall or funnel."""
        positions, steps, lost = [], 0, 0
        for _ in self._counted(count):
            found = self._transition(self.step_size)
            positions.append(self._states.positions)
            steps, lost = steps + len(found.path), lost + found.lost.sum()
            if found.divergent.any() or lost > 1 + SplitSampler.lost_share * count * len(found.lost):
                return None
        return np.stack(positions, axis=1), steps / count

    def _counted(self, count: int) -> Iterator[int]:
        for first in range(0, count, Sampler.round):
            yield from range(first, min(first + Sampler.round, count))
            self._after_round()

    def _fit_normal_part(self, positions: np.ndarray, gradients: np.ndarray) -> None:
        """Its axes are the principal ones of what it leaves of the gradients."""
        root = self.root @ better_metric(positions @ self._inverse.T, gradients @ self.root)
        # The gradients' mean would be 0 but for sampling error, which it shares with the positions' mean.
        self.centre = positions.mean(axis=0) + root @ (gradients.mean(axis=0) @ root)
        misfits = gradients @ root + np.linalg.solve(root, (positions - self.centre).T).T
        variances, axes = np.linalg.eigh(misfits.T @ misfits / len(misfits))
        self._use(root @ axes, variances)

    def _use(self, root: np.ndarray, misfits: np.ndarray) -> None:
        """A long tail takes several trajectories to cross. So an axis that fits badly keeps some of its momentum."""
        self.root, self._inverse, self._misfit = root, np.linalg.inv(root), misfits.mean()
        self._persistence = np.clip(SplitSampler.persistence * misfits, 0, SplitSampler.most_persistence)
        self._momenta = self._rng.standard_normal(self._states.positions.shape)

    def _transition(self, step_size: float) -> Moves:
        rng, start, kept = self._rng, self._states, self._persistence
        momenta = kept * self._momenta + np.sqrt(1 - kept**2) * rng.standard_normal(self._momenta.shape)
        angle = SplitSampler.angle * rng.uniform(1 - SplitSampler.jitter, 1 + SplitSampler.jitter)
        steps = int(min(max(angle / step_size + rng.random(), SplitSampler.least_steps), 2 * SplitSampler.most_steps))
        path, last_momenta, errors = self._integrate(momenta, angle, steps)
        end, lost = path[-1], np.isinf(errors)
        exact_values = self._exact(end)
        exact_errors = errors + (end.values - exact_values) - (start.values - self._exact_values)
        # Steps this long can lose a trajectory where nothing is amiss. Shorter ones tell, but do not move the chain.
        divergent = (
            lost & np.isinf(self._integrate(momenta, angle, SplitSampler.replay * steps).errors) if lost.any() else lost
        )
        accepted = exact_errors < rng.standard_exponential(len(errors))
        self._states = ChainStates(*(np.where(accepted, new.T, old.T).T for new, old in zip(end, start)))
        self._exact_values = np.where(accepted, exact_values, self._exact_values)
        self._momenta = np.where(accepted[:, None], last_momenta, -momenta)  # Horowitz (1991)
        return Moves(path, np.exp(-np.maximum(errors, 0)), accepted, lost, divergent)

    def _integrate(self, momenta: np.ndarray, angle: float, steps: int) -> Trajectories:
        start, size, path = self._states, angle / steps, []
        cosine, sine, energies = np.cos(size), np.sin(size), (momenta**2).sum(axis=1) / 2 - start.values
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
            errors = (momenta**2).sum(axis=1) / 2 - here.values - energies
            lost |= ~(np.abs(errors) < DIVERGENT)
        return Trajectories(path, momenta, np.where(lost, np.inf, errors))

    def _exact(self, states: ChainStates) -> np.ndarray:
        if not self.density.exact:
            return states.values
        values = self.density.exact(states.positions)
        return np.where(np.isfinite(values), values, -np.inf)
