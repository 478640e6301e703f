"""The likelihood-ratio, score and Wald statistics, from the arrays that they need."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mnlfa_lang.estimation.covariance import REDUNDANT
from mnlfa_lang.estimation.optimizers.definite import is_above

MOST_DF = 1e9  # beyond which an F is a chi-square, and harder to compute
FLAT = 1e-9  # of the largest information; a direction with less, such as a variance at 0, counts as fixed


@dataclass(frozen=True)
class Test:
    """A chi-square test.

    Attributes
    ----------
    chisq : float
        The statistic, scaled where the fits are robust.
    df : int
        Its degrees of freedom.
    p : float
        The p-value. Where it is NaN, `note` says why.
    method : str
        The test's name, with any correction.
    scaling_factor : float
        What the plain statistic was divided by.
    note : str
        Anything else to know about it.
    """

    __test__ = False

    chisq: float
    df: int
    p: float
    method: str
    scaling_factor: float = 1.0
    note: str = ""

    def __str__(self) -> str:
        p = "no p-value" if np.isnan(self.p) else "p < .0001" if self.p < 1e-4 else f"p = {self.p:.4f}"
        return f"{self.method}: chi-square({self.df}) = {self.chisq:.3f}, {p}\n{self.note}".rstrip()


def chi_square_p(statistic: float, df: float) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(df, max(statistic, 0.0))) if df > 0 else math.nan


def design_p(statistic: float, df: float, design_df: float | None) -> float:
    """Of a chi-square that was scaled by a design's mean effect: Rao and Scott's F, as in R's `regTermTest`.

    A test of a whole model averages that effect over many moments, so it passes `df` times the design's own.
    """
    from scipy.special import fdtrc

    if design_df is None or not df > 0:
        return chi_square_p(statistic, df)
    return float(fdtrc(df, design_df, max(statistic, 0.0) / df))


def inverse_information(information: np.ndarray) -> np.ndarray:
    information = np.nan_to_num(information)
    if is_above(information, FLAT * np.trace(information)):
        return np.linalg.inv(information)
    return np.linalg.pinv(information, rcond=FLAT, hermitian=True)


def quadratic_form(values: np.ndarray, variance: np.ndarray) -> tuple[float, int]:
    """The Wald or score statistic and its rank. It is NaN if the values vary where their variance does not."""
    sd = np.sqrt(np.diag(variance))
    if not (np.isfinite(values).all() and (sd > 0).all()):
        return math.nan, len(values)
    sizes, axes = np.linalg.eigh(variance / sd / sd[:, None])
    along, kept = values / sd @ axes, sizes > REDUNDANT
    if np.linalg.norm(along[~kept]) > 1e-4 * (1 + np.linalg.norm(along[kept])):
        return math.nan, len(values)
    return float((along[kept] ** 2 / sizes[kept]).sum()), int(kept.sum())


def efficient_directions(information: np.ndarray, fitted: np.ndarray, added: np.ndarray) -> np.ndarray:
    """The `added` directions less what the `fitted` ones can do. The gradient along them is the efficient score."""
    pushed = information @ fitted
    return added - fitted @ inverse_information(fitted.T @ pushed) @ (pushed.T @ added)


def sandwich_trace(information: np.ndarray, meat: np.ndarray) -> float:
    """The number of parameters, each counted by its design effect."""
    return float((inverse_information(information) * meat).sum())


def satorra_bentler(df: int, differences: Iterable[float]) -> tuple[float, int]:
    """The scaling factor from the first positive difference of two models' sandwich traces, and which that was.

    Satorra and Bentler (2001) take each trace at its own model's estimates. Their 2010 factor takes both at the
    restricted model's, which keeps it positive wherever the information is.
    """
    factor, tried = math.nan, 0
    for tried, difference in enumerate(differences):  # noqa: B007
        if (factor := difference / df) > 0:
            break
    return factor, tried


def hotelling_p(statistic: float, rank: int, df: float, between_df: float = math.inf) -> float:
    """Of a Wald statistic whose covariance matrix has that many degrees of freedom. NaN if they are too few.

    `between_df` are those of any variance between imputations.
    """
    from scipy.special import fdtrc

    left = df - rank + 1
    if not rank or not left >= 1:
        return math.nan
    if math.isinf(df) and math.isinf(between_df):
        return chi_square_p(statistic, rank)
    return float(fdtrc(rank, min(1 / (1 / left + 1 / between_df), MOST_DF), statistic * (1 - (rank - 1) / df) / rank))


def adjusted(p: np.ndarray, method: str) -> np.ndarray:
    """Benjamini and Hochberg's or Holm's p-values. A test that failed does not count."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    count, rank, found = len(order), np.arange(1, len(order) + 1), np.full(len(p), np.nan)
    if method == "holm":
        found[order] = np.maximum.accumulate(p[order] * (count + 1 - rank))
    else:
        found[order] = np.minimum.accumulate((p[order] * count / rank)[::-1])[::-1]
    return np.minimum(found, 1.0)
