"""The true DIF given its normal estimates, under many priors at once.

Most effects belong to anchors, whose prior variance is 0. So only the few others' matrices are ever inverted.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

IN_CACHE = 200_000  # numbers


class TrueDif(NamedTuple):
    """Under some of the priors. `free` has each one's effects with a variance, padded with others."""

    priors: np.ndarray
    centres: np.ndarray  # [prior, effect]
    free: np.ndarray  # [prior, free effect]
    spreads: np.ndarray  # [prior, free effect, free effect]


def true_dif(precision: np.ndarray, linear: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Iterator[TrueDif]:
    """The log-likelihood is `linear` @ x - x @ `precision` @ x / 2. The priors [prior, effect] are independent."""
    counts, pulls = np.count_nonzero(variances, axis=1), linear - means @ precision
    left = np.argsort(-counts, kind="stable")
    while len(left):
        size = max(counts[left[0]], 1)
        priors, left = np.split(left, [max(IN_CACHE // (size * len(precision)), 1)])
        free = np.argsort(variances[priors] == 0, axis=1, kind="stable")[:, :size]
        sds = np.sqrt(variances[priors[:, None], free])
        scales = sds[:, :, None] * sds[:, None]
        spreads = scales * np.linalg.inv(np.eye(size) + scales * precision[free[:, :, None], free[:, None]])
        centres = means[priors]
        centres[np.arange(len(priors))[:, None], free] += (spreads @ pulls[priors[:, None], free, None])[..., 0]
        yield TrueDif(priors, centres, free, spreads)


def inverted(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inverses and log determinants of [..., i, j]. Most are 2 by 2, where LAPACK's overhead would be all the cost."""
    if matrices.shape[-1] != 2:
        return np.linalg.inv(matrices), np.linalg.slogdet(matrices)[1]
    determinants = matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] * matrices[..., 1, 0]
    adjugates = matrices[..., ::-1, ::-1].swapaxes(-1, -2) * [[1.0, -1.0], [-1.0, 1.0]]
    return adjugates / determinants[..., None, None], np.log(np.abs(determinants))
