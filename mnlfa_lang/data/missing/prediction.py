"""A rough normal model of coded columns with gaps. It places nodes and fills gaps, and no estimate rests on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mnlfa_lang.data.compression import members_of, row_classes
from mnlfa_lang.data.missing.coding import Coding, spans

EM_STEPS, EM_TOLERANCE = 200, 1e-3
MAX_ROWS = 20_000
RIDGE = 1e-8
N_QUANTILES = 100
MAX_COMPONENTS, ROWS_A_COMPONENT = 8, 25


class Prediction(NamedTuple):
    """For rows that lack the same codes: those codes' means [code, row] and covariance matrix, given the others."""

    lacking: np.ndarray
    means: np.ndarray
    covariance: np.ndarray


class JointNormal(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray) -> JointNormal:
        """By the EM algorithm, from [code, row]."""
        codes = codes[:, :: 1 + codes.shape[1] // MAX_ROWS]
        seen = ~np.isnan(codes)
        found = cls(np.nansum(codes, axis=1) / np.maximum(seen.sum(axis=1), 1), np.eye(len(codes)))
        patterns, filled = _patterns(codes), codes.copy()
        for _ in range(EM_STEPS):
            spread = RIDGE * codes.shape[1] * np.eye(len(codes))
            for rows in patterns:
                lacking, means, covariance = found._given(codes, rows)
                filled[np.ix_(lacking, rows)] = means
                spread[np.ix_(lacking, lacking)] += len(rows) * covariance
            centred = filled - (mean := filled.mean(axis=1))[:, None]
            before, found = found, cls(mean, (centred @ centred.T + spread) / codes.shape[1])
            relative_change = np.linalg.solve(found.covariance, before.covariance) - np.eye(len(codes))
            if abs(np.sum(relative_change * relative_change.T)) < EM_TOLERANCE**2:
                break
        return found

    def residual_variances(self) -> np.ndarray:
        """Each code's, given all the others."""
        return 1 / np.diag(np.linalg.inv(self.covariance))

    def predicted(self, codes: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and variances [code, row] of the `wanted` codes, which all these rows lack."""
        means, variances = np.zeros((2, len(wanted), codes.shape[1]))
        for rows in _patterns(codes):
            found = self._given(codes, rows)
            own = np.isin(found.lacking, wanted)
            means[:, rows], variances[:, rows] = found.means[own], np.diag(found.covariance)[own, None]
        return means, np.maximum(variances, RIDGE)

    def _given(self, codes: np.ndarray, rows: np.ndarray) -> Prediction:
        absent = np.isnan(codes[:, rows[0]])
        lacking, known = np.flatnonzero(absent), np.flatnonzero(~absent)
        across = self.covariance[np.ix_(known, lacking)]
        slopes = np.linalg.solve(self.covariance[np.ix_(known, known)], across).T
        means = self.mean[lacking, None] + slopes @ (codes[np.ix_(known, rows)] - self.mean[known, None])
        return Prediction(lacking, means, self.covariance[np.ix_(lacking, lacking)] - slopes @ across)


def _patterns(codes: np.ndarray) -> list[np.ndarray]:
    """The rows with gaps, by which codes they lack."""
    absent = np.isnan(codes)
    rows = np.flatnonzero(absent.any(axis=0))
    return [rows[members] for members in same_rows(absent[:, rows])]


def same_rows(columns: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct row of [column, row]."""
    return members_of(row_classes(columns)) if columns.shape[1] else []


def response_components(responses: np.ndarray) -> np.ndarray:
    """[component, row]: the leading principal components of the items, with a missing response at its item's mean."""
    seen = ~np.isnan(responses)
    means = np.nansum(responses, axis=1, keepdims=True, dtype=float) / np.maximum(seen.sum(axis=1, keepdims=True), 1)
    standard = np.where(seen, responses - means, 0.0)
    standard /= np.maximum(standard.std(axis=1, keepdims=True), 1e-300)
    sizes, axes = np.linalg.eigh(standard @ standard.T / standard.shape[1])
    count = min(MAX_COMPONENTS, 1 + standard.shape[1] // ROWS_A_COMPONENT, int((sizes > 1e-6).sum()))
    leading = np.argsort(-sizes)[:count]
    return (axes[:, leading] / np.sqrt(sizes[leading])).T @ standard


def log_tilt(standardised: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The log ratio of a predicted normal density to a column's own, which reweights its observed distribution."""
    return standardised**2 / 2 - (standardised - mean) ** 2 / (2 * variance)


def stand_in_values(
    normal: JointNormal, codes: np.ndarray, codings: Sequence[Coding], values: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The columns whose codes come first, with each gap filled by a draw from the values that it has.

    The draws are evenly spread along the predictions, so they need no seed and add little noise.
    """
    codes, found = codes.copy(), {}
    for at, (coding, own) in enumerate(zip(codings, spans(codings).values())):
        column = values[coding.name].copy()
        gaps = np.isnan(column)
        means, variances = normal.predicted(codes[:, gaps], own)
        ranks = np.argsort(np.argsort(means.sum(axis=0).round(9), kind="stable"))
        shares = (ranks + 0.5) * _irrational(at) % 1
        if coding.categories:
            chances = np.vstack([1 - means.sum(axis=0), means]).clip(min=0)
            column[gaps] = np.take(coding.categories, _at_shares(chances, shares))
        else:
            column[gaps] = _from_own_values(coding, column[~gaps], means[0], variances[0], shares)
        found[coding.name], codes[own] = column, coding.coded(column)
    return found


def _from_own_values(
    coding: Coding, seen: np.ndarray, means: np.ndarray, variances: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    options = np.quantile(seen, (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES, method="inverted_cdf")
    found = np.empty(len(shares))
    for start in range(0, len(found), MAX_ROWS):
        some = slice(start, start + MAX_ROWS)
        tilts = log_tilt(coding.coded(options).T, means[some], variances[some])
        found[some] = options[_at_shares(np.exp(tilts - tilts.max(axis=0)), shares[some])]
    return found


def _at_shares(chances: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each row of [option, row], the option at that share of the total chance."""
    cumulative = chances.cumsum(axis=0)
    return (cumulative < shares * cumulative[-1]).sum(axis=0)


def _irrational(at: int) -> float:
    """The golden ratio, the silver ratio and so on, whose multiples spread most evenly modulo 1."""
    return float((at + 1 + np.sqrt((at + 1) ** 2 + 4)) / 2)
