"""Products of factors (latent moderated structural equations).

Fixing one factor of each product leaves an ordinary model, in which that factor is observed and moderates a slope.
An outer adaptive quadrature then integrates over the fixed factors.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mnlfa_lang.compiler.structure import Structure
from mnlfa_lang.engine.kernels import gaussian
from mnlfa_lang.engine.kernels.arrays import Array, cholesky, diagonal, flat, inverse, take
from mnlfa_lang.engine.kernels.kernel import GRADIENT, VALUE, Derivatives

Inner = Callable[[int, Array, Array], Derivatives]  # (order, slots, responses)
ADAPTATION_STEPS = 5


class Products:
    def __init__(self, structure: Structure, inner: Inner, slots: Array, responses: Array) -> None:
        self.structure, self.inner, self.slots, self.responses = structure, inner, slots, responses
        self.targets = np.array([*range(structure.n_inner_slots), *(target for target, _ in structure.products)])

    def multipliers(self, fixed: Array) -> Array:
        """[slot, person]"""
        factors = [[1 + axis for axis in axes] + [0] * (2 - len(axes)) for _, axes in self.structure.products]
        first, second = np.array([[0, 0]] * self.structure.n_inner_slots + factors).T
        padded = jnp.concatenate([jnp.ones_like(fixed[:1]), fixed])
        return take(padded, first) * take(padded, second)

    def given(self, fixed: Array, slots: Array, observed: Array = None) -> tuple[Array, Array]:
        """The inner model's slots and responses."""
        structure, n_inner = self.structure, self.structure.n_inner_slots
        adds_to = 1.0 * (np.arange(n_inner)[:, None] == self.targets[n_inner:])
        n_normal = len(structure.gaussian.observed) - structure.n_conditioned
        parts = [self.responses[:n_normal], fixed if observed is None else observed, self.responses[n_normal:]]
        return slots[:n_inner] + adds_to @ (slots * self.multipliers(fixed))[n_inner:], jnp.concatenate(parts)

    def place(self) -> tuple[Array, Array, Array]:
        """The centre, root and peak of the fixed factors' posterior, by Newton steps on a stencil of its own width."""
        part, size, slots = self.structure.gaussian, self.structure.n_conditioned, lax.stop_gradient(self.slots)
        nothing = jnp.zeros((size, slots.shape[-1]))
        linear_slots, responses = self.given(nothing, slots, observed=nothing + jnp.nan)
        state = gaussian.condition(part, linear_slots[: part.n_slots], responses[: len(part.observed)])
        factors = np.array(part.observed[-size:])
        rows = gaussian.core_rows(part).start + factors
        stencil, to_slope, to_curvature = _stencil(size)

        def refine(placed: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], None]:
            centre, root, _peak = placed
            values = lax.map(lambda z: self.inner(VALUE, *self.given(_at(centre, root, z), slots)).loglik, stencil)
            sharpness = -(to_curvature @ values).reshape(size, size, -1)
            covariance, pivots = inverse(sharpness)
            covariance = jnp.where((pivots > 0.1).all(axis=0)[None, None], covariance, 2.0 * np.eye(size)[:, :, None])
            step = jnp.clip((covariance * (to_slope @ values)[None]).sum(axis=1), -4.0, 4.0)
            moved = centre + (root * step[None]).sum(axis=1)
            return (moved, (root[:, :, None] * cholesky(covariance)[None]).sum(axis=1), values.max(axis=0)), None

        start = (take(state.mean, rows), cholesky(take(take(state.with_core, rows), factors, 1)), nothing[0])
        return lax.scan(refine, start, length=ADAPTATION_STEPS if self.structure.quadrature else 2)[0]

    def integrate(
        self, at_node: Callable[[Array], tuple[Array, list[Array]]], nodes: Array, weights: Array
    ) -> tuple[Array, list[Array]]:
        """The log-likelihood, and the posterior means of what `at_node` returns beside its own."""
        centre, root, peak = self.place()

        def add(totals: tuple[Array, Array, list[Array]], node: tuple[Array, Array]) -> tuple[tuple, None]:
            reference, mass, sums = totals
            loglik, values = at_node(_at(centre, root, node[0]))
            raised = lax.stop_gradient(jnp.maximum(reference, loglik))
            kept, share = jnp.exp(reference - raised), jnp.exp(loglik + node[1] - raised)
            sums = [old * _like(kept, old) + new * _like(share, old) for old, new in zip(sums, values)]
            return (raised, mass * kept + share, sums), None

        zeros = [jnp.zeros(shape.shape) for shape in jax.eval_shape(at_node, centre)[1]]
        reference, mass, sums = lax.scan(add, (peak, jnp.zeros_like(peak), zeros), (nodes.T, weights))[0]
        loglik = reference + jnp.log(mass) + jnp.log(diagonal(root)).sum(axis=0)
        return loglik, [total / _like(mass, total) for total in sums]

    def derivatives(self, order: int, nodes: Array, weights: Array) -> Derivatives:
        def at_node(fixed: Array) -> tuple[Array, list[Array]]:
            inner, multipliers = self.inner(order, *self.given(fixed, self.slots)), self.multipliers(fixed)
            if order == VALUE:
                return inner.loglik, []
            scores = take(inner.gradient, self.targets) * multipliers
            if order == GRADIENT:
                return inner.loglik, [scores]
            curvature = take(flat(inner.hessian), self.targets[:, None] * len(inner.hessian) + self.targets)
            curvature = curvature * multipliers[:, None] * multipliers[None]
            return inner.loglik, [scores, curvature + scores[:, None] * scores[None]]

        loglik, means = self.integrate(at_node, nodes, weights)
        if len(means) == 2:
            means[1] -= means[0][:, None] * means[0][None]
        return Derivatives(loglik, *means)


def _like(by_person: Array, array: Array) -> Array:
    return by_person.reshape(*[1] * (array.ndim - 1), -1)


def _at(centre: Array, root: Array, z: Array) -> Array:
    return centre + (root * z[None, :, None]).sum(axis=1)


def _stencil(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points, and the matrices that turn values at them into the slope and curvature of the quadratic through them."""
    axes = np.eye(size)
    points = np.vstack([np.zeros(size), axes, -axes, *(axes[i] + axes[j] for i in range(size) for j in range(i))])
    squares = (points[:, :, None] * points[:, None] / 2).reshape(len(points), -1)
    solution = np.linalg.pinv(np.hstack([np.ones((len(points), 1)), points, squares]))
    return points, solution[1 : 1 + size], solution[1 + size :]
