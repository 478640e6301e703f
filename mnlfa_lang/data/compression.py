"""Fewer rows with the same likelihood."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mnlfa_lang.data.moments import stand_ins

IN_CACHE = 32768  # numbers
MANY_ROWS = 8192
WELL_CONDITIONED = 1e-3  # the least eigenvalue of scaled cross-products that keep their digits
WORTH_MERGING = 0.8  # of the rows are left, or fewer


class Rows(NamedTuple):
    design: np.ndarray  # [column, row]; the first column is the constant
    responses: np.ndarray  # [item, row]
    weights: np.ndarray
    units: np.ndarray | None = None  # in nested data, each row's level-2 unit
    counts: np.ndarray | None = None  # how many of its unit's rows each stands for, if not one; `weights` include it

    def take(self, rows: np.ndarray | slice) -> "Rows":
        units, counts = (None if each is None else each[rows] for each in (self.units, self.counts))
        return Rows(self.design[:, rows], self.responses[:, rows], self.weights[rows], units, counts)


def triangular_root(matrix: np.ndarray) -> np.ndarray:
    """R, where R.T @ R is matrix.T @ matrix."""
    if len(matrix) > MANY_ROWS and np.isfinite(gram := matrix.T @ matrix).all():
        lengths = np.sqrt(np.diag(gram))
        if lengths.all() and np.linalg.eigvalsh(gram / lengths / lengths[:, None]).min(initial=1.0) > WELL_CONDITIONED:
            return np.linalg.cholesky(gram).T  # in a tenth of the time
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def independent_columns(columns: np.ndarray) -> np.ndarray:
    """Which columns are no combination of those before them."""
    lengths = np.linalg.norm(columns, axis=0)
    unit = columns / np.where(lengths > 0, lengths, 1.0)
    if len(unit) >= len(lengths) and np.abs(np.diag(np.linalg.qr(unit, mode="r"))).min(initial=1.0) > 1e-9:
        return np.ones(len(lengths), bool)
    kept = np.zeros(len(lengths), bool)
    for at in range(len(lengths)):
        if (length := np.linalg.norm(unit[:, at])) > 1e-9:
            kept[at], direction = True, unit[:, at] / length
            unit = unit - np.outer(direction, direction @ unit)
    return kept


def row_classes(*arrays: np.ndarray) -> np.ndarray:
    """A number for each distinct row of [column, row] arrays, in order of first appearance.

    Rows are told apart by 64-bit hashes, which take little memory. Among ten million rows, two share one by chance
    about once in 300,000 data sets.
    """
    hashes, n_columns = np.zeros(arrays[0].shape[1], np.uint64), sum(map(len, arrays))
    if all((each[:, -1:] == each[:, :1]).all() and (each == each[:, :1]).all() for each in arrays):
        return hashes.astype(np.intp)
    salts, step = pd.util.hash_array(np.arange(1, n_columns + 1))[:, None], max(IN_CACHE // n_columns, 64)
    for start in range(0, len(hashes), step):
        block = np.vstack([each[:, start : start + step] for each in arrays], dtype=float)
        salted = np.fmin(block + 0.0, np.inf, out=block).view(np.uint64) ^ salts  # one 0, and one NaN
        hashes[start : start + step] = pd.util.hash_array(salted.ravel()).reshape(block.shape).sum(axis=0)
    return pd.factorize(hashes)[0]


def members_of(classes: np.ndarray) -> list[np.ndarray]:
    """The positions of each class's rows."""
    return np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1])


def merge_duplicates(rows: Rows) -> Rows:
    """The distinct rows, with their weights summed, unless that copy would save little."""
    classes = row_classes(rows.design, rows.responses)
    if len(classes) > MANY_ROWS and classes.max() > WORTH_MERGING * len(classes):
        return rows
    first = np.flatnonzero(np.diff(np.maximum.accumulate(classes), prepend=-1))
    return rows.take(first)._replace(weights=np.bincount(classes, rows.weights))


def covariance_classes(rows: Rows, linear: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """For normal items: each large class of rows that share a covariance matrix, and the other rows.

    `linear` marks the design columns that move only the means.
    """
    observed = ~np.isnan(rows.responses)
    classes = row_classes(rows.design[~linear], observed)
    large = np.bincount(classes)[classes] > linear.sum() + observed.sum(axis=0) + 1
    ordered = np.flatnonzero(large)[np.argsort(classes[large], kind="stable")]
    members = np.split(ordered, np.flatnonzero(np.diff(classes[ordered])) + 1) if large.any() else []
    return members, np.flatnonzero(~large)


def sufficient_rows(rows: Rows, linear: np.ndarray) -> Rows:
    """Rows of a class matter only through their means and covariances, so each class gives way to a few stand-ins."""
    classes, others = covariance_classes(rows, linear)
    if not classes:
        return rows
    stacked = np.vstack([rows.design, rows.responses])
    parts, weights = [stacked[:, others]], [rows.weights[others]]
    for members in classes:
        varying = np.concatenate([linear, ~np.isnan(rows.responses[:, members[0]])])
        values, share = stacked[np.ix_(varying, members)].T, rows.weights[members] / rows.weights[members].sum()
        mean = share @ values
        points = stand_ins(mean, triangular_root((values - mean) * np.sqrt(share)[:, None]))
        parts.append(np.repeat(stacked[:, members[:1]], len(points), axis=1))
        parts[-1][varying] = points.T
        weights.append(np.full(len(points), rows.weights[members].sum() / len(points)))
    design, responses = np.split(np.hstack(parts), [len(rows.design)])
    return Rows(design, responses, np.concatenate(weights))


def sufficient_in_units(rows: Rows, linear: np.ndarray) -> Rows:
    """For normal items in nested data: a unit's rows of one class give way to their mean.

    How rows scatter about those means says nothing of the random effects. So each class's scatter is pooled over the
    units, and put back about one of the means. The total log-likelihood stays as it is, but not each unit's.
    """
    assert rows.units is not None
    classes = row_classes(rows.design[~linear], ~np.isnan(rows.responses))
    cells = row_classes(np.array([classes, rows.units]))
    first = np.unique(cells, return_index=True)[1]
    size = linear.sum() + len(rows.responses) + 1
    merged = (np.bincount(classes) - np.bincount(classes[first]) > 2 * size)[classes]
    if not merged.any():
        return rows
    stacked, counts = np.vstack([rows.design, rows.responses]), np.bincount(cells)
    offsets = stacked - stacked[:, first[cells]]  # so that what is constant stays exactly so
    means = stacked[:, first] + np.array([np.bincount(cells, each) for each in offsets]) / counts
    sources, parts, stand_for = [np.flatnonzero(~merged)], [stacked[:, ~merged]], [np.ones((~merged).sum())]
    for chosen in np.unique(classes[merged]):
        members, (host, *others) = np.flatnonzero(classes == chosen), np.flatnonzero(classes[first] == chosen)
        scatter = np.nan_to_num(stacked[:, members] - means[:, cells[members]])
        varying = scatter.any(axis=1)
        shares = rows.weights[members] / (rows.weights[first[host]] * counts[host])
        points = stand_ins(means[varying, host], triangular_root((scatter[varying] * np.sqrt(shares)).T))
        around = np.repeat(means[:, [host]], len(points), axis=1)
        around[varying] = points.T
        sources += [first[others], first[[host] * len(points)]]
        parts += [means[:, others], around]
        stand_for += [counts[others], np.full(len(points), counts[host] / len(points))]
    source, count = np.concatenate(sources), np.concatenate(stand_for)
    design, responses = np.split(np.hstack(parts), [len(rows.design)])
    return Rows(design, responses, rows.weights[source] * count, rows.units[source], count)
