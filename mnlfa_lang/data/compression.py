"""Fewer rows with the same likelihood."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mnlfa_lang.data.moments import stand_ins


class Rows(NamedTuple):
    design: np.ndarray  # [column, row]; the first column is the constant
    responses: np.ndarray  # [item, row]
    weights: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(self.design[:, rows], self.responses[:, rows], self.weights[rows])


def triangular_root(matrix: np.ndarray) -> np.ndarray:
    """R, where R.T @ R is matrix.T @ matrix."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def row_classes(values: np.ndarray) -> np.ndarray:
    """A number for each distinct row of [column, row] values, in order of first appearance."""
    packed = np.ascontiguousarray(np.nan_to_num(values, nan=np.inf).T + 0.0)
    return pd.factorize(packed.view(f"V{packed.shape[1] * 8}").ravel().astype(object))[0]


def merge_duplicates(rows: Rows) -> Rows:
    """The distinct rows, with their weights summed."""
    classes = row_classes(np.vstack([rows.design, rows.responses]))
    first = np.unique(classes, return_index=True)[1]
    return rows.take(first)._replace(weights=np.bincount(classes, rows.weights))


def sufficient_rows(rows: Rows, linear: np.ndarray) -> Rows:
    """For normal items: rows that share a covariance matrix matter only through their means and covariances.

    `linear` marks the design columns that move only the means. Each large class of rows gives way to a few stand-ins.
    """
    stacked = np.vstack([rows.design, rows.responses])
    observed = ~np.isnan(rows.responses)
    classes = row_classes(np.vstack([rows.design[~linear], observed]))
    sizes = np.bincount(classes)
    large = sizes[classes] > linear.sum() + observed.sum(axis=0) + 1
    parts, weights = [stacked[:, ~large]], [rows.weights[~large]]
    ordered = np.flatnonzero(large)[np.argsort(classes[large], kind="stable")]
    for members in np.split(ordered, np.flatnonzero(np.diff(classes[ordered])) + 1) if large.any() else []:
        varying = np.concatenate([linear, observed[:, members[0]]])
        values, share = stacked[np.ix_(varying, members)].T, rows.weights[members] / rows.weights[members].sum()
        mean = share @ values
        points = stand_ins(mean, triangular_root((values - mean) * np.sqrt(share)[:, None]))
        parts.append(np.repeat(stacked[:, members[:1]], len(points), axis=1))
        parts[-1][varying] = points.T
        weights.append(np.full(len(points), rows.weights[members].sum() / len(points)))
    design, responses = np.split(np.hstack(parts), [len(rows.design)])
    return Rows(design, responses, np.concatenate(weights))
