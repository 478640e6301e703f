"""Internal scaling: directions in which a step of 1 changes the persons' slots by one unit, in root mean square.

It is an exact linear reparameterisation, so neither the units of a covariate nor collinear terms trouble the optimiser.
"""

from typing import NamedTuple

import numpy as np

from mnlfa_lang.data.compression import triangular_root
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.estimation.start import slot_units

ALIASED = 1e-10


class Geometry(NamedTuple):
    basis: np.ndarray  # [entry, direction]
    aliased: np.ndarray  # [entry, direction]: these change no slot at all
    slots: np.ndarray  # the slot of each row of `movement`
    movement: np.ndarray  # [row, direction], orthonormal


def geometry(likelihood: Likelihood, vector: np.ndarray, units: dict[str, float]) -> Geometry:
    rows = likelihood.rows
    terms = likelihood.terms(vector)
    root = triangular_root((np.nan_to_num(terms.design) * np.sqrt(rows.weights / rows.weights.sum())).T)
    scaled = np.nan_to_num(terms.along(np.eye(len(vector)))) / slot_units(likelihood, units)[terms.slots, None]
    movement = np.empty_like(scaled)
    roots: dict[bytes, np.ndarray] = {}
    for members in np.split(np.arange(len(scaled)), np.flatnonzero(np.diff(terms.slots)) + 1):
        columns = terms.columns[members]
        if columns.tobytes() not in roots:
            square = np.vstack([root[:, columns], np.zeros((len(columns),) * 2)])
            roots[columns.tobytes()] = triangular_root(square)
        movement[members] = roots[columns.tobytes()] @ scaled[members]
    lengths = np.linalg.norm(movement, axis=0)
    lengths[lengths == 0] = 1.0
    left, sizes, right = np.linalg.svd(movement / lengths, full_matrices=len(movement) < len(vector))
    rank = int((sizes > ALIASED).sum())
    directions = right.T / lengths[:, None]
    return Geometry(directions[:, :rank] / sizes[:rank], directions[:, rank:], terms.slots, left[:, :rank])
