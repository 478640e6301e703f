"""Summary statistics as data: a few rows that have exactly the given means and covariances."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import DataError
from mnlfa_lang.ir.schema import level_text


@dataclass(frozen=True)
class Moments:
    """Summary statistics, in place of raw data.

    For a model with `@group`, each of the three is a mapping from the group's level.

    Parameters
    ----------
    covariance
        A labelled DataFrame, divided by n - 1.
    n
        The sample size.
    means
        By variable; 0 if not given.

    Examples
    --------
    >>> import pandas as pd
    >>> tests = pd.read_csv("examples/holzinger.csv")[["x1", "x2", "x3"]]
    >>> mnlfa.fit("visual =~ x1..x3", mnlfa.Moments(tests.cov(), len(tests), tests.mean())).n_obs
    301
    """

    covariance: Any
    n: Any
    means: Any = None


def stand_ins(mean: np.ndarray, root: np.ndarray) -> np.ndarray:
    """One row more than `root` has, with this mean and the covariance root.T @ root (divided by their number)."""
    count = len(root) + 1
    contrasts = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(count) + 0.5, np.arange(1, count)) / count)
    return mean + contrasts @ root


def moments_table(moments: Moments, group: str | None) -> Table:
    if isinstance(moments.covariance, Mapping) != bool(group):
        remedy = "With `@group`, pass mappings from each level; without it, one matrix."
        raise DataError("the summary statistics do not match the model's groups", remedy)
    frames, frequencies = [], []
    for level in moments.covariance if group else [None]:
        try:
            parts = (moments.covariance, moments.n, moments.means)
            covariance, n, means = (part[level] if group and part is not None else part for part in parts)
            names = list(covariance.columns)
            matrix = (covariance.loc[names] if set(names) == set(covariance.index) else covariance).to_numpy(float)
            if isinstance(means, Mapping | pd.Series):
                means = [means[name] for name in names]
            mean = np.zeros(len(names)) if means is None else np.asarray(means, float).reshape(len(names))
            valid = n > 1 and np.allclose(matrix, matrix.T) and np.isfinite([*mean, *matrix.flat]).all()
            root = np.linalg.cholesky(matrix * (n - 1) / n).T if valid else None
        except (AttributeError, KeyError, TypeError, ValueError):
            root = None
        if root is None:
            remedy = "Give a symmetric, positive definite DataFrame, a mean for each of its columns, and n above 1."
            raise DataError(f"the summary statistics{f' of {level}' if group else ''} are not usable", remedy)
        frames.append(
            pd.DataFrame(stand_ins(mean, root), columns=names).assign(**{group: level_text(level)} if group else {})
        )
        frequencies += [n / len(frames[-1])] * len(frames[-1])
    frame = pd.concat(frames, ignore_index=True)
    if any(set(each.columns) != set(frame.columns) for each in frames):
        raise DataError("the groups' covariance matrices have different variables", "Give each the same ones.")
    if group:
        frame[group] = frame[group].astype("category").cat.reorder_categories(_sorted(list(moments.covariance)))
    return Table(frame, frequencies=np.array(frequencies))


def _sorted(levels: list[object]) -> list[str]:
    return [level_text(level) for level in sorted(levels, key=lambda level: (isinstance(level, str), level))]
