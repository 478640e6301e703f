"""Ids that start again in each study or country, so that `@cluster` joins rows that have nothing in common.

Ids alone cannot tell that from clusters that span the levels, as schools span the sexes. The responses can: rows that
share an id are alike within a level, and across levels they are alike only if the cluster is real.
"""

from collections.abc import Iterator

import numpy as np

from mnlfa_lang.data.sample import Sample
from mnlfa_lang.errors import Diagnosis, DiagnosisKind

MOST_ROWS = 200_000
LEAST_IDS = 5
# Standard errors by which the two correlations have to differ: where the file has one level after another, or not.
CLEAR_IN_BLOCKS, CLEAR = 2.5, 4.0


def restarted_ids(sample: Sample, columns: tuple[str, ...], spelling: str = "@cluster {} {}") -> Iterator[Diagnosis]:
    """`spelling` takes the column that tells the ids apart, and theirs."""
    if sample.clusters is None or not columns:
        return
    if len(sample.clusters) > MOST_ROWS:
        sample = sample.take(sample.clusters % -(-len(sample.clusters) // MOST_ROWS) == 0)
    clusters, named = np.asarray(sample.clusters), " ".join(columns)
    for name, levels in _divisions(sample, clusters):
        needed = CLEAR_IN_BLOCKS if np.count_nonzero(np.diff(levels)) == levels.max() else CLEAR
        if _unrelated_across(sample.responses, clusters, levels, needed):
            where = f"in each {name}" if name else "further down the data"
            cause = f"the ids in {named} seem to start again {where}, and rows with the same id count as one"
            remedy = f"If they are unrelated, write `{spelling.format(name or 'study', named)}`"
            remedy += "." if name else ", with the column that tells them apart."
            yield Diagnosis(DiagnosisKind.RESTARTED_IDS, cause, remedy, untrustworthy=False)
            return


def _divisions(sample: Sample, clusters: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The rows by each categorical or two-valued covariate, and by the long runs in which the ids count upwards."""
    for name, values in sample.covariates.values.items():
        distinct, levels = np.unique(values, return_inverse=True)
        if 1 < len(distinct) <= max(len(sample.covariates.levels[name]), 2):
            yield name, levels
    steps = np.diff(clusters, prepend=clusters[0])
    if 0 < LEAST_IDS * (steps < 0).sum() < (steps > 0).sum():
        yield "", np.cumsum(steps < 0)


def _unrelated_across(responses: np.ndarray, clusters: np.ndarray, levels: np.ndarray, needed: float) -> bool:
    """Whether the responses' intraclass correlation is clearly lower between the levels than within, and about 0."""
    keys, cells = np.unique(clusters * (levels.max() + 1) + levels, return_inverse=True)
    ids, sizes = keys // (levels.max() + 1), np.bincount(cells)
    pairs_within = np.bincount(ids, sizes * (sizes - 1))
    pairs_between = np.bincount(ids, sizes) ** 2 - np.bincount(ids, sizes**2)
    if min(np.count_nonzero(pairs_within), np.count_nonzero(pairs_between)) < LEAST_IDS:
        return False
    scores = _first_component(responses, levels)
    totals = np.bincount(cells, scores)
    within, within_errors = _ratio(np.bincount(ids, totals**2 - np.bincount(cells, scores**2)), pairs_within)
    between, between_errors = _ratio(np.bincount(ids, totals) ** 2 - np.bincount(ids, totals**2), pairs_between)
    differs = within - between > needed * np.linalg.norm(within_errors - between_errors)
    alike_within = within > 2 * np.linalg.norm(within_errors)
    return bool(alike_within and differs and between < min(within / 2, 2.5 * np.linalg.norm(between_errors)))


def _ratio(products: np.ndarray, pairs: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean product, and each id's part in its error."""
    mean = products.sum() / pairs.sum()
    return mean, (products - mean * pairs) / pairs.sum()


def _first_component(responses: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Of the responses about their levels' means, where a missing one is at the mean."""
    centred = np.zeros(responses.shape)
    for at, values in enumerate(responses):
        seen = ~np.isnan(values)
        means = np.bincount(levels[seen], values[seen]) / np.maximum(np.bincount(levels[seen]), 1)
        centred[at, seen] = values[seen] - means[levels[seen]]
    centred /= np.maximum(np.linalg.norm(centred, axis=1), 1e-300)[:, None]
    return np.linalg.eigh(centred @ centred.T)[1][:, -1] @ centred
