"""The items that need quadrature: their densities at the nodes, and by autodiff their derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mnlfa_lang.compiler.structure import ItemSet, Quadrature
from mnlfa_lang.engine.kernels.arrays import Array, beside, stored, summed, take
from mnlfa_lang.families.family import Residual

LEAST_TO_LOOP, MOST_TO_LOOP = 256, 2**15  # responses in a block; only an accelerator has more


class Items(NamedTuple):
    kind: ItemSet
    inputs: Array  # [input, item, person]
    responses: Array  # [item, person]

    def predictor(self, nodes: Array) -> Array:
        """[axis, node, person] to [item, node, person], or to one node if it is the same at all."""
        nodes = nodes[:, :1] if self.kind.only_shared else nodes
        terms = self._terms(nodes, range(self.kind.n_loadings - self.kind.n_shared))
        if self.kind.first_extra > self.kind.n_loadings:
            terms.append(self.inputs[self.kind.n_loadings][:, None])
        return sum(terms[1:], terms[0])

    def shared(self, nodes: Array) -> Array:
        """The part of the residual's normal score that other variables share, in SDs of the rest of it."""
        terms = self._terms(nodes, range(self.kind.n_loadings - self.kind.n_shared, self.kind.n_loadings))
        return sum(terms[1:], terms[0]) if terms else None

    def arguments(self, nodes: Array) -> list[Array]:
        """What `log_density` takes."""
        return [self.predictor(nodes), *([self.shared(nodes)] if self.kind.n_shared else [])]

    def directions(self, root: Array) -> list[Array]:
        """Each argument's slopes [item, axis, person] on z, where the nodes are a centre + root @ z."""
        terms = self._terms(root, range(self.kind.n_loadings))
        split = self.kind.n_loadings - self.kind.n_shared
        return [sum(some[1:], some[0]) for some in (terms[:split], terms[split:]) if some]

    def _terms(self, nodes: Array, loadings: range) -> list[Array]:
        axes = np.array(self.kind.axes)
        return [self.inputs[at][:, None] * take(nodes, axes[:, at]) for at in loadings]

    def by_axis(self, n_axes: int) -> Array:
        """The loadings, [axis, item, person]."""
        on_axis = np.arange(n_axes)[:, None, None] == np.array(self.kind.axes).T
        return summed(on_axis[..., None] * self.inputs[None, : self.kind.n_loadings], 1)

    def slopes(self, predictor: Array) -> Array:
        """Of the log-density, by the predictor."""
        return jax.jvp(self.log_density, (predictor,), (jnp.ones_like(predictor),))[1]

    def log_density(self, predictor: Array, shared: Array = None) -> Array:
        """0 for a missing response. Masking the inputs as well keeps its NaN out of every derivative."""
        kind, responses = self.kind, self.responses[:, None]
        seen = ~jnp.isnan(responses)
        if kind.family.categorical:  # 0 is always a valid response
            responses, predictor, inputs = jnp.where(seen, responses, 0.0), predictor, self.inputs[:, :, None]
        else:
            predictor, inputs = jnp.where(seen, predictor, 0.0), jnp.where(seen[None], self.inputs[:, :, None], 0.0)
        extras = [
            jnp.exp(inputs[at]) if extra.link == "log" else inputs[at]
            for at, extra in enumerate(kind.family.extras(kind.n_categories), start=kind.first_extra)
        ]
        settings = dict(kind.settings)
        if kind.n_shared:
            squares = summed(inputs[kind.n_loadings - kind.n_shared : kind.n_loadings] ** 2)
            settings["residual"] = Residual(shared, stored(jnp.sqrt(1 + squares)))
        return jnp.where(seen, kind.family.log_density(responses, predictor, extras, settings), 0.0)

    def at_nodes(self, inputs: Array, nodes: Array) -> Array:
        moved = self._replace(inputs=inputs)
        return moved.log_density(moved.predictor(nodes), moved.shared(nodes))

    def scores(self, nodes: Array) -> Array:
        """[input, item, node, person]"""
        return self.by_inputs(lambda inputs: self.at_nodes(inputs, nodes))

    def by_inputs(self, function: Callable[[Array], Array]) -> Array:
        """The derivatives [input, item, ...] of a function of the inputs that treats each item separately."""
        return jax.vmap(lambda direction: jax.jvp(function, (self.inputs,), (direction,))[1])(self._unit_inputs())

    def expected_scores(self, inputs: Array, nodes: Array, weights: Array) -> Array:
        """[input, item, person]"""

        def over(nodes: Array, weights: Array) -> Array:
            return jax.vjp(lambda inputs: self.at_nodes(inputs, nodes), inputs)[1](weights)[0]

        return self._summed(over, inputs.shape, nodes, weights)

    def expected_curvature(self, nodes: Array, weights: Array) -> Array:
        """[input, input, item, person]"""

        def over(nodes: Array, weights: Array) -> Array:
            return self.by_inputs(lambda inputs: self.expected_scores(inputs, nodes, weights))

        return self._summed(over, (len(self.inputs), *self.inputs.shape), nodes, weights)

    def _summed(
        self, over: Callable[[Array, Array], Array], shape: tuple[int, ...], nodes: Array, weights: Array
    ) -> Array:
        """`over` sums over the nodes that it gets. For binary items, one node at a time vectorises better."""
        if (
            nodes.shape[1] == 1
            or self.kind.n_categories != 2
            or not LEAST_TO_LOOP <= self.responses.size < MOST_TO_LOOP
        ):
            return over(nodes, weights)

        def add(at: Array, total: Array) -> Array:
            return beside(total + over(*(lax.dynamic_slice_in_dim(each, at, 1, 1) for each in (nodes, weights))), total)

        return lax.fori_loop(0, nodes.shape[1], add, jnp.zeros(shape))

    def ordered(self) -> Array:
        """Whether each person's thresholds ascend."""
        thresholds = self.inputs[self.kind.first_extra :]
        return (thresholds[1:] > thresholds[:-1]).all(axis=(0, 1))

    def _unit_inputs(self) -> Array:
        size = len(self.inputs)
        return jnp.broadcast_to(np.eye(size)[:, :, None, None], (size, *self.inputs.shape))


def split_items(quadrature: Quadrature, slots: Array, responses: Array) -> list[Items]:
    found, slot, row = [], 0, 0
    for kind in quadrature.sets:
        inputs = slots[slot : slot + kind.n_inputs * kind.n_items].reshape(kind.n_inputs, kind.n_items, -1)
        found.append(Items(kind, inputs, responses[row : row + kind.n_items]))
        slot, row = slot + kind.n_inputs * kind.n_items, row + kind.n_items
    return found
