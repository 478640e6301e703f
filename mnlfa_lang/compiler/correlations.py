"""Correlations that are positive definite whatever the covariates: R = the correlation matrix of expm(Z).

Z is symmetric with a zero diagonal, and its entries are the linear predictors. Each correlation matrix has exactly
one such Z, whatever the order of the variables, and for two variables Z's entry is Fisher's z.
"""

import functools
from collections.abc import Callable
from types import ModuleType

import numpy as np
from jax import lax

from mnlfa_lang.ir.expression import Array

SQUARINGS = 8
TAYLOR_DEGREE = 6


def to_correlations(z: Array, xp: ModuleType = np) -> Array:
    """[variable, variable, ...], by scaling and squaring, which unlike an eigendecomposition is smooth everywhere."""
    eye = np.eye(len(z)).reshape(len(z), len(z), *[1] * (z.ndim - 2))

    def repeated(count: int, step: Callable[[Array, Array], Array], start: Array) -> Array:
        if xp is np:
            return functools.reduce(lambda x, k: step(k, x), range(count), start)
        return lax.fori_loop(0, count, step, start)

    def product(left: Array, right: Array) -> Array:
        return (left[:, :, None] * right[None]).sum(axis=1)

    small = z / 2**SQUARINGS
    series = repeated(TAYLOR_DEGREE, lambda k, tail: eye + product(small, tail) / (TAYLOR_DEGREE - k), eye + 0 * z)
    covariance = repeated(SQUARINGS, lambda _, power: product(power, power), series)
    sd = xp.sqrt((covariance * eye).sum(axis=0))
    return covariance / sd[:, None] / sd[None]


def from_correlations(correlations: np.ndarray) -> np.ndarray:
    """The inverse: rescale the matrix until its logarithm has a zero diagonal. NaN unless it is positive definite."""
    log_scale = np.zeros(len(correlations))
    if not np.isfinite(correlations).all():
        return np.full_like(correlations, np.nan)
    for _ in range(2000):
        values, vectors = np.linalg.eigh(correlations * np.exp(log_scale[:, None] + log_scale))
        if values[0] <= 0:  # rounding can make it so in any round
            return np.full_like(correlations, np.nan)
        z = (vectors * np.log(values)) @ vectors.T
        if np.abs(np.diag(z)).max() < 1e-13:
            break
        log_scale -= np.diag(z) / 2 / max(1.0, np.log(values[-1] / values[0]) / 3)
    return z
