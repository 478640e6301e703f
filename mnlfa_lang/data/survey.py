"""A sampling design as arrays: each row's cluster, its stratum and its replicate weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import DataError
from mnlfa_lang.ir.options import Options
from mnlfa_lang.ir.replicates import ReplicateScheme, replicate_scheme
from mnlfa_lang.ir.schema import level_text

# Under any method, the scale times the sum of a row's squared (factor - 1) is about 1. Half or twice that is a slip.
PLAUSIBLE_SPREAD = 0.55, 1.8
LEAST_DRIFT = 0.05  # of the rows' mean factors from 1, which calibration alone can cause
RANK_TOLERANCE = 1e-6  # of the largest eigenvalue; published weights are rounded


class Strata(NamedTuple):
    """A stratum's `size` counts its clusters, or rows, whether or not they are used: those used are a domain."""

    codes: np.ndarray  # [row]
    sizes: np.ndarray  # [stratum]
    lone: tuple[str, ...]  # the names of those of size 1
    df: int

    def take(self, rows: np.ndarray) -> Strata:
        return self._replace(codes=self.codes[rows])

    @property
    def leverage(self) -> np.ndarray:
        """Of a cluster on its stratum's mean. A lone cluster is compared with 0, the mean of all scores."""
        return np.where(self.sizes > 1, 1 / self.sizes, 0.0)

    def of_every_unit(self, units: np.ndarray) -> np.ndarray:
        """The stratum of each of the rows' `units`, which are numbered from 0, and then of each that is not used."""
        used = np.zeros(units.max() + 1, int)
        used[units] = self.codes
        unused = self.sizes - np.bincount(used, minlength=len(self.sizes))
        return np.r_[used, np.repeat(np.arange(len(self.sizes)), unused)]


class Replicates(NamedTuple):
    """The `factors` multiply the sample's weights, and like them keep each group's size."""

    factors: np.ndarray  # [replicate, row]
    scale: float
    df: float

    def take(self, rows: np.ndarray) -> Replicates:
        return self._replace(factors=self.factors[:, rows])


def joint_identities(table: Table, columns: Sequence[str]) -> np.ndarray:
    """Each row's rank among the combinations of these columns' values, which are not missing."""
    ranks = table.identities(columns[0]).astype(int)
    for name in columns[1:]:
        ranks = np.unique(ranks * len(table) + table.identities(name).astype(int), return_inverse=True)[1]
    return ranks


def read_clusters(options: Options, table: Table) -> np.ndarray | None:
    """A cluster lies within one stratum, so an id that recurs in another names another cluster."""
    return joint_identities(table, options.strata_columns + options.cluster_columns) if options.cluster else None


def read_strata(options: Options, given: Table, keep: np.ndarray) -> Strata | None:
    """`keep` marks the rows that are used."""
    if not (columns := options.strata_columns):
        return None
    unit_columns = options.cluster_columns or options.person_columns
    placed = ~np.any([given.absent(name) for name in columns + unit_columns], axis=0)
    table, used = given.subset(placed), keep[placed]
    strata = joint_identities(table, columns)
    units = joint_identities(table, columns + unit_columns) if unit_columns else np.arange(len(table))
    present, first, codes = np.unique(strata[used], return_index=True, return_inverse=True)
    sizes = np.bincount(strata[np.unique(units, return_index=True)[1]])[present]
    if (sizes == 1).all():
        cause = f"every stratum has only one {'cluster' if options.cluster else 'row'}, so none shows how they vary"
        raise DataError(cause, "Check that `@strata` names the coarser column, or merge similar strata in pairs.")
    lone_rows = np.flatnonzero(used)[first[sizes == 1]]
    values = zip(*(map(level_text, table.series(name).iloc[lone_rows].tolist()) for name in columns))
    return Strata(codes, sizes, tuple(map("/".join, values)), max(len(np.unique(units[used])) - len(present), 1))


def read_replicates(options: Options, table: Table, groups: np.ndarray) -> Replicates | None:
    if not options.replicate_weights:
        return None
    scheme = replicate_scheme(options.replicate_weights)
    weights = table.numbers(options.weights) if options.weights else np.ones(len(table))
    factors = np.array([_replicate_weights(table, name) / weights for name in scheme.columns])
    table.forget(*scheme.columns)
    _check_factors(factors / np.average(factors.mean(axis=0), weights=weights), scheme, options.weights)
    shifts = factors / np.average(factors, axis=1, weights=weights)[:, None] - 1
    eigenvalues = np.linalg.eigvalsh(shifts @ shifts.T)
    rank = min(int((eigenvalues > RANK_TOLERANCE * eigenvalues[-1]).sum()), len(factors) - 1)
    for group in np.unique(groups):
        members = groups == group
        means = np.average(factors[:, members], axis=1, weights=weights[members])
        factors[:, members] /= np.where(means > 0, means, 1.0)[:, None]
    return Replicates(factors, scheme.scale, scheme.df or max(rank, 1))


def _replicate_weights(table: Table, name: str) -> np.ndarray:
    weights = table.numbers(name)
    if (absent := np.isnan(weights)).any():
        cause = f"the replicate weight {name} is missing in {table.row(absent)}"
        raise DataError(cause, "A row that a replicate leaves out has the weight 0.")
    if (negative := weights < 0).any():
        cause = f"the replicate weight {name} is negative in {table.row(negative)}"
        raise DataError(cause, "A likelihood takes no negative weight. Set it to 0.")
    if not weights.any():
        cause = f"the replicate weight {name} is 0 in every row that is used"
        raise DataError(cause, "These rows come from too few clusters to have standard errors. Use more of the sample.")
    return weights


def _check_factors(factors: np.ndarray, scheme: ReplicateScheme, weight: str | None) -> None:
    """A wrong method or a wrong full weight changes every standard error, and nothing else would show it."""
    count, variances = len(factors), factors.var(axis=0)
    if not (varying := variances > 1e-12).any():
        raise DataError("the replicate weights are all the same", "Check which columns `@replicate_weights` names.")
    drift = np.mean((factors.mean(axis=0) - 1) ** 2)
    if drift > max(LEAST_DRIFT**2, variances.mean() * max(10 / count, 0.1)):
        cause = f"the replicate weights do not vary about {weight or 'one value'}"
        remedy = "Name the full sample's weight in `@weights`. If the replicates are only factors, multiply them by it."
        raise DataError(cause, remedy)
    spread = float(np.quantile(((factors[:, varying] - 1) ** 2).sum(axis=0), 0.75))
    if not (scheme.scale_given or PLAUSIBLE_SPREAD[0] < scheme.scale * spread < PLAUSIBLE_SPREAD[1]):
        cause = f"these {count} replicate weights vary as for a scale near {1 / spread:.2g}"
        cause += f", but method={scheme.method} has {scheme.scale:.3g}"
        raise DataError(cause, "Check the method, rho and columns in the survey's guide. To insist, give `scale=`.")
