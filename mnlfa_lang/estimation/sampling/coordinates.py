"""The sampler's coordinates, in which the posterior has no wall and no funnel.

A bounded entry, and the gap between two thresholds, is a logarithm or a logit. An effect with a sparse prior is
scale x sinh(u). Its Cauchy prior then makes u independent of the scale, as the usual non-centred form would, and a
large effect ties u to the log scale only linearly. The other entries move with their regression on those effects,
which keeps the ridge between DIF and impact straight.
"""

import itertools

import jax.numpy as jnp
import numpy as np

from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.errors import ModelError
from mnlfa_lang.estimation.priors.densities import array_module
from mnlfa_lang.estimation.priors.units import StandardUnits
from mnlfa_lang.estimation.sampling.density import PullBack

ROOM = 0.5  # conditional SDs that the centre keeps from a bound
FLAT = 1e-10  # an eigenvalue of a precision matrix with a unit diagonal
SECH_PRECISION = 4 / np.pi**2  # of u


class Coordinates:
    """Near the `mode`, they are about `centre` + `root` @ standard normals. A sparse prior's log scale comes last.

    `information` is the posterior's by the entries, without any sparse prior.
    """

    def __init__(self, units: StandardUnits, mode: np.ndarray, information: np.ndarray) -> None:
        _check_bounds(units.parameters)
        lower, upper = units.bounds()
        gaps = _threshold_gaps(units.parameters, np.isinf(lower) & np.isinf(upper))
        lower[np.count_nonzero(gaps, axis=1) > 1] = 0.0
        self._sums = np.linalg.inv(gaps) if np.count_nonzero(gaps) > len(gaps) else None
        if self._sums is not None:
            mode, information = gaps @ mode, self._sums.T @ information @ self._sums
        self._lower, self._upper = lower, upper
        self._between = np.flatnonzero(np.isfinite(lower) & np.isfinite(upper))
        self._beside = np.flatnonzero(np.isfinite(lower) != np.isfinite(upper))
        self._bound = np.where(np.isfinite(lower), lower, upper)[self._beside]
        self._side = np.where(np.isfinite(lower), 1.0, -1.0)[self._beside]
        self._order, bounded_last = np.arange(len(mode)), [*self._beside, *self._between]
        self._order[bounded_last] = len(mode) + np.arange(len(bounded_last))
        self.centre, precision = self._without_bounds(mode, information)

        sparse = {at: row.prior for at, row in enumerate(units.rows) if row.prior and row.prior.family == "sparse"}
        self._sparse = np.array(list(sparse), int)
        if bounded := np.intersect1d(self._sparse, [*self._between, *self._beside]).tolist():
            row = units.rows[bounded[0]]
            raise ModelError(
                f"{row.name} has both a bound and a sparse prior", "Give it a prior() of its own.", row.span
            )
        if sparse:
            self._sizes, self._widest = units.sizes[self._sparse], next(iter(sparse.values())).arguments[0]
            precision = self._with_sparse_effects(precision)
        self.root = _inverse_root(precision)

    def vector(self, position: Array) -> tuple[Array, Array]:
        """The model's vector, and the log Jacobian with any sparse prior's density."""
        entries, log_density = position[: len(self._lower)], jnp.zeros(())
        if len(self._sparse):
            u, log_scale = entries[self._sparse], position[-1]
            effects = self._sizes * jnp.exp(log_scale) * jnp.sinh(u)
            entries = (entries + self._regression @ (effects - self._at_mode)).at[self._sparse].set(effects)
            log_density += log_scale - (jnp.exp(log_scale) / self._widest) ** 2 / 2 - jnp.logaddexp(u, -u).sum()
        vector, log_jacobian, _ = self.within_bounds(entries)
        return vector, log_density + log_jacobian

    def within_bounds(self, entries: Array) -> tuple[Array, Array, PullBack]:
        """All of `vector` where no prior is sparse. It takes NumPy's [point, coordinate] as well."""
        xp, beside, between = array_module(entries), self._beside, self._between
        distances = xp.exp(logs := entries[..., beside])
        log_above, log_below = (-xp.logaddexp(0.0, side * entries[..., between]) for side in (-1, 1))
        shares, widths = xp.exp(log_above), (self._upper - self._lower)[between]

        def replaced(others: Array, *bounded: Array) -> Array:
            return xp.concatenate([others, *bounded], axis=-1)[..., self._order]

        def pull_back(gradients: np.ndarray) -> np.ndarray:
            gradients = gradients if self._sums is None else gradients @ self._sums
            by_logits = gradients[..., between] * widths * shares * (1 - shares) + 1 - 2 * shares
            return replaced(gradients, gradients[..., beside] * self._side * distances + 1, by_logits)

        found = replaced(entries, self._bound + self._side * distances, self._lower[between] + widths * shares)
        log_jacobian = logs.sum(axis=-1) + (log_above + log_below).sum(axis=-1)
        return found if self._sums is None else found @ self._sums.T, log_jacobian, pull_back

    def dif_scales(self, positions: np.ndarray) -> tuple[float, ...]:
        """From [draw, coordinate]."""
        return tuple(np.exp(positions[:, -1]).tolist()) if len(self._sparse) else ()

    def _without_bounds(self, mode: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        room = np.minimum(ROOM / np.sqrt(np.abs(np.diag(information)) + 1e-300), (self._upper - self._lower) / 4)
        centre = np.clip(mode, self._lower + room, self._upper - room)
        above, below, slopes = centre - self._lower, self._upper - centre, np.ones(len(mode))
        beside, between = self._beside, self._between
        centre[beside] = np.log(distances := np.minimum(above, below)[beside])
        centre[between] = np.log(above[between] / below[between])
        slopes[beside], slopes[between] = self._side * distances, 1 / (1 / above[between] + 1 / below[between])
        precision, bounded = slopes[:, None] * information * slopes, [*beside, *between]
        precision[bounded, bounded] += 1.0  # about what the Jacobian adds where a bound matters
        return centre, precision

    def _with_sparse_effects(self, precision: np.ndarray) -> np.ndarray:
        sparse, size, scale = self._sparse, len(precision), self._widest / 2
        others = np.setdiff1d(np.arange(size), sparse)
        root, across = _inverse_root(precision[np.ix_(others, others)]), precision[np.ix_(others, sparse)]
        self._regression, self._at_mode = np.zeros((size, len(sparse))), self.centre[sparse]
        self._regression[others] = -root @ (root.T @ across)
        sizes, axes = np.linalg.eigh(precision[np.ix_(sparse, sparse)] + across.T @ self._regression[others])
        self.centre = np.append(self.centre, np.log(scale))
        u = self.centre[sparse] = np.arcsinh(self._at_mode / self._sizes / scale)
        slopes = axes.T @ np.column_stack([np.diag(self._sizes * scale * np.cosh(u)), self._at_mode])
        found, own = np.zeros((size + 1, size + 1)), [*sparse, size]
        found[np.ix_(others, others)] = precision[np.ix_(others, others)]
        found[np.ix_(own, own)] = slopes.T * np.maximum(sizes, 0) @ slopes + np.diag([*[SECH_PRECISION] * len(u), 1])
        return found


def _inverse_root(precision: np.ndarray) -> np.ndarray:
    scales = np.sqrt(np.abs(np.diag(precision)) + 1e-300)
    sizes, axes = np.linalg.eigh(precision / scales / scales[:, None])
    return axes / np.sqrt(np.maximum(np.abs(sizes), FLAT)) / scales[:, None]


def _threshold_gaps(parameters: Parameters, unbounded: np.ndarray) -> np.ndarray:
    """[entry, entry], which reads a free threshold less the one below it, and any other entry as it is."""
    gaps, below = np.eye(parameters.size), dict[int, int]()
    moderated = {row.slot for row in parameters.rows if row.term}
    for item, group in itertools.product(parameters.model.items, parameters.model.groups):
        if item.traits.cumulative and moderated.isdisjoint(item.extra_slots):
            entries = [int(parameters.index[parameters.baselines[slot, group]]) for slot in item.extra_slots]
            for low, high in itertools.pairwise(entries):
                lowest = low
                while lowest in below:
                    lowest = below[lowest]
                if min(low, high) >= 0 and unbounded[high] and high not in below and lowest != high:
                    below[high], gaps[high, low] = low, -1.0
    return gaps


def _check_bounds(parameters: Parameters) -> None:
    """A bound on a covariance would move with the variances, unless it is 0."""
    in_blocks = {pair for block, _ in parameters.blocks for pair in itertools.permutations(block, 2)}
    for at, (row, entry) in enumerate(zip(parameters.rows, parameters.index)):
        limits = {limit for limit in row.limits(within_support=True) if np.isfinite(limit)}
        in_block = row.slot and row.slot.kind == "covariance" and not row.term and row.slot.variables in in_blocks
        leader = next(other for other, each in enumerate(parameters.rows) if each.free == row.free) if in_block else at
        if in_block and (limits or row.free is None or leader != at):
            cause = f"the sampler cannot fix, tie or bound {row.name} under `@correlations positive`"
            raise ModelError(cause, "Free it, or use `@correlations pairwise`.", row.span)
        if entry >= 0 and parameters.is_z[entry] and limits - {0.0}:
            cause = f"the sampler cannot keep a bound on the covariance {row.name}, other than 0"
            raise ModelError(cause, "Remove it, and give the correlation a beta() prior.", row.span)
