"""The normal distribution's functions that probit and censored items and correlated residuals need at every node.

JAX's own take several times as long. These have at most one logarithm, which XLA does not vectorise, and compute each
derivative once, however many directions use it: XLA would repeat whatever is not `stored`.
"""

import functools
import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.polynomial.chebyshev import Chebyshev, cheb2poly

from mnlfa_lang.families.family import Array

UNBOUNDED = 1e100  # it stands for infinity, whose products with 0 would spoil the derivatives
FAR_TAIL = -30.0  # probits, beyond which the tail is taken from its asymptotic series
DEGREE, FARTHEST = 32, 300.0  # of the normal quantile's polynomial, and the logits within which it has 11 digits, not 2


def _log_probability(upper: Array, lower: Array = None) -> Array:
    import jax.numpy as jnp
    from jax.lax import erfc
    from jax.lax import optimization_barrier as stored

    near = upper if lower is None else jnp.minimum(upper, -lower)  # subtract in the tail that keeps its digits
    in_tail = near < FAR_TAIL
    level = jnp.where(in_tail, near**2 / 2, 0.0)

    def below(x: Array, scale: Array) -> Array:
        u = 1 / jnp.minimum(x, FAR_TAIL) ** 2
        mills = jnp.sqrt(u / (2 * math.pi)) * (1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u)))))
        return jnp.where(in_tail, mills * scale, erfc(jnp.clip(-x / math.sqrt(2), FAR_TAIL, -FAR_TAIL)) / 2)

    share = below(near, 1.0)
    if lower is not None:
        far = jnp.minimum(lower, -upper)
        share -= below(far, jnp.exp(level - far**2 / 2))
    return stored(jnp.log(stored(share))) - level


@functools.cache
def log_normal_probability() -> Callable[..., Array]:
    """A function of an upper limit, and of a lower one if there is any."""
    import jax
    import jax.numpy as jnp
    from jax.lax import optimization_barrier as stored

    @jax.custom_jvp
    def with_slopes(*ends: Array) -> tuple[Array, list[Array]]:
        value = stored(_log_probability(*ends))
        scales = 1 / math.sqrt(2 * math.pi), -1 / math.sqrt(2 * math.pi)
        return value, [stored(jnp.exp(-(x**2) / 2 - value) * scale) for x, scale in zip(ends, scales)]

    @with_slopes.defjvp
    def with_changes(ends: tuple[Array, ...], moves: tuple[Array, ...]) -> tuple[tuple, tuple]:
        value, slopes = with_slopes(*ends)
        change = functools.reduce(jnp.add, map(jnp.multiply, slopes, moves))
        return (value, slopes), (change, [-s * x * move - s * change for s, x, move in zip(slopes, ends, moves)])

    return lambda *ends: with_slopes(*ends)[0]


@functools.cache
def logit_to_probit() -> Callable[[Array], Array]:
    """The normal quantile at a logistic probability, as x t P(t) for a polynomial in t = (1 + |x| / 4)^(-1/2)."""
    import jax
    import jax.numpy as jnp
    from jax.lax import optimization_barrier as stored

    def ratios(t: np.ndarray) -> np.ndarray:
        return np.array([-NormalDist().inv_cdf(1 / (1 + math.exp(x))) / x for x in 4 / t**2 - 4]) / t

    values = Chebyshev.interpolate(ratios, DEGREE, [math.sqrt(4 / (4 + FARTHEST)), 1])
    (shift, scale), t = values.mapparms(), Chebyshev.identity(values.domain)
    slopes = values - (1 - t**2) * (values * t).deriv() / 2  # the derivatives are t times polynomials too
    bends = -(slopes * t).deriv() * t**2 / 8

    def times_t(polynomial: Chebyshev, x: Array) -> Array:
        t = jnp.sqrt(4 / (4 + jnp.abs(x)))
        at = shift + scale * t
        return t * functools.reduce(lambda total, power: total * at + power, cheb2poly(polynomial.coef)[::-1].tolist())

    quantile = jax.custom_jvp(lambda x: stored(x * times_t(values, x)))
    slope = jax.custom_jvp(lambda x: stored(times_t(slopes, x)))
    quantile.defjvps(lambda move, _, x: move * slope(x))
    slope.defjvps(lambda move, _, x: move * stored(jnp.sign(x) * times_t(bends, x)))
    return quantile
