"""Correlated residuals of binary and ordinal items, as loadings on further standard normal variables.

Each such item's residual has a normal score, and the scores' correlation matrix is R = LL' + D with D diagonal. Given
the variables s behind L the items are independent again, so the usual quadrature serves. A pair needs one variable.
Any such split gives the same likelihood. This one is smooth in R, and keeps D near its largest, where the items are
least steep in s.
"""

import jax.numpy as jnp
import numpy as np

from mnlfa_lang.compiler.structure import Copula, Gaussian, columns
from mnlfa_lang.engine.kernels.arrays import Array, diagonal, identity, inverse, lookup, scatter_index, summed

SMOOTHING = 0.05  # rounds off |correlation| at 0, where a pair's loadings would otherwise be its square root


def concerned_slots(part: Gaussian, copula: Copula) -> np.ndarray:
    """The correlations among its variables, and then the items' loadings on the shared ones."""
    pairs = part.first_correlation + np.array(_own_pairs(part, copula), int)
    return np.concatenate([pairs, [slot for _, _, slot in copula.loadings]])


def _own_pairs(part: Gaussian, copula: Copula) -> list[int]:
    return [at for at, (first, _) in enumerate(part.correlations) if first in copula.variables]


def to_loadings(part: Gaussian, copula: Copula, slots: Array) -> Array:
    """The concerned slots as a kernel takes them. They are NaN unless the correlations are positive definite."""
    size, count = len(copula.variables), copula.n_items
    pairs = [sorted(map(copula.variables.index, part.correlations[at])) for at in _own_pairs(part, copula)]
    index = scatter_index((size, size), *columns(tuple((first, second) for first, second in pairs)))
    correlations = identity(size) + lookup(jnp.tanh(slots[: len(pairs)]), np.maximum(index, index.T))
    root = _cholesky_columns(correlations, _unique_variances(correlations, count))

    shared = {column for _, column, _ in copula.loadings}
    values = []
    for at, (first, second) in enumerate(pairs):
        if first >= count:
            values.append(slots[at])
        elif second >= count and first in shared:
            values.append(jnp.arctanh(root[first][second]))
        else:  # the loadings carry this one
            values.append(jnp.zeros_like(slots[at]))
    left = [1 - sum(root[column][item] ** 2 for column in shared if column <= item) for item in range(count)]
    values += [root[column][item] / jnp.sqrt(left[item]) for item, column, _ in copula.loadings]
    return jnp.stack(values)


def _unique_variances(correlations: Array, count: int) -> Array:
    """D for the first `count` variables: each one's variance given all others, shrunk until R - D is positive definite.

    The divisor must exceed the largest eigenvalue of their partial correlations' matrix, which Wolkowicz and Styan's
    bound from its trace and sum of squares ensures.
    """
    precision, pivots = inverse(correlations)
    precision = precision[:count, :count]
    variances = 1 / diagonal(precision)
    squares = summed(summed(precision**2 * variances[:, None] * variances[None] * (1 - identity(count))))
    divisor = 1 + jnp.sqrt(squares * (count - 1) / count + SMOOTHING)
    return jnp.where((pivots > 0).all(axis=0), variances / divisor, jnp.nan)


def _cholesky_columns(correlations: Array, unique: Array) -> list[Array]:
    """The first columns of the root of R - D, each [variable, person]. Entries above the diagonal mean nothing."""
    found: list[Array] = []
    for at in range(len(unique)):
        column = correlations[at] - identity(len(correlations))[at] * unique[at]
        column -= sum(earlier * earlier[at] for earlier in found)
        found.append(column / jnp.sqrt(column[at]))
    return found
