"""The result of estimation as plain data, and the delta method on it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.errors import Diagnosis, ModelError
from mnlfa_lang.estimation.optimizers.constrained import slopes
from mnlfa_lang.estimation.rubin import between_share, missing_information, pooled_df
from mnlfa_lang.estimation.sampling.draws import ChainQuality, Sampling, evenly, mixing
from mnlfa_lang.ir.model import Model

# A quantity depends on a flat direction if a unit step along it moves the quantity by this share of its SE.
DEPENDS = 2e-3
# Of values, quantities times draws, and of draws. A large table takes fewer draws.
VALUES_KEPT, VALUES_AT_ONCE, FEWEST_DRAWS, MOST_AT_ONCE = 2**24, 2**20, 400, 250


class Estimates(NamedTuple):
    """`est` is NaN where the data do not determine it; `se` also where it is at an edge of the parameter space."""

    est: np.ndarray
    se: np.ndarray
    root: np.ndarray  # their covariance matrix is root @ root.T
    df: np.ndarray | None = None  # of each standard error; None where the normal distribution serves
    fmi: np.ndarray | None = None  # the fraction of missing information, with imputations
    testable: bool = True  # a prior leaves no p-value
    draws: np.ndarray | None = None  # [quantity, draw], of which `est` is the median and `se` the SD


class FirstStep(Struct, frozen=True):
    """What a two-step fit `held` at the estimates of an earlier one, and that one's rows."""

    held: tuple[str, ...]
    n_obs: int
    on_same_rows: bool


@dataclass(frozen=True)
class Solution:
    model: Model
    vector: np.ndarray
    loglik: float
    converged: bool
    iterations: int
    optimizer: str
    n_obs: int
    n_parameters: int
    root: np.ndarray | None  # the vector's covariance matrix is root @ root.T; None if there are no standard errors
    flat: np.ndarray  # [entry, direction] that the data do not determine
    edges: np.ndarray  # [entry, direction] that lead to a variance of 0 or a correlation of 1
    robust_trace: float | None  # of the inverse information times the scores' covariance
    integration: str
    integration_error: float
    diagnoses: tuple[Diagnosis, ...] = ()
    design_df: float | None = None  # with strata or replicate weights
    n_imputations: int = 0  # which have the last columns of `root`; `loglik` and `robust_trace` are then their means
    stacked_loglik: float | None = None  # the maximum of their mean log-likelihood
    log_prior: float = 0.0  # up to a constant, so only for choosing between maxima. `loglik` never includes it
    draws: np.ndarray | None = None  # [entry, draw] from the posterior; `vector` is then their median
    sampling: Sampling | None = None
    first_step: FirstStep | None = None
    compiled: Parameters | None = field(default=None, repr=False, compare=False)  # saves making `parameters` again

    @property
    def trustworthy(self) -> bool:
        return self.converged and not any(diagnosis.untrustworthy for diagnosis in self.diagnoses)

    @cached_property
    def parameters(self) -> Parameters:
        return self.compiled if self.compiled and self.compiled.model is self.model else Parameters(self.model)

    @cached_property
    def mixing(self) -> ChainQuality:
        """Of the free parameters' draws, then those of any sparse prior's scale."""
        assert self.sampling and self.draws is not None
        values, scales = self.parameters.values(self.draws)[self.parameters.first_rows], self.sampling.dif_scale
        return mixing(np.vstack([values, scales]) if scales else values, self.sampling.chains)

    def refuse_two_step(self, what: str, remedy: str = "Fit both steps at once for that.") -> None:
        """For whatever takes the estimates to be at the likelihood's maximum."""
        if self.first_step:
            raise ModelError(f"{what} does not work with a two-step fit", remedy)

    def estimate(self, function: Callable[[np.ndarray], np.ndarray]) -> Estimates:
        """Of a function that takes [entry, point] to [quantity, point]: from any draws, or by the delta method."""
        if self.draws is not None:
            return _over_draws(function, self.draws)
        root = np.zeros((len(self.vector), 0)) if self.root is None else self.root
        with np.errstate(all="ignore"):
            est, jacobian = slopes(function, self.vector, np.hstack([10 * root, self.flat, self.edges]))
            by_root, by_flat, by_edges = np.split(jacobian, np.cumsum([root.shape[1], self.flat.shape[1]]), axis=1)
            se = np.linalg.norm(by_root, axis=1) / 10
            limit = DEPENDS * se + (1e-3 if self.root is None else 1e-9) * np.abs(est)
            undetermined = (np.linalg.norm(by_flat, axis=1) > limit) | ~np.isfinite(est)
            no_error = undetermined | (np.linalg.norm(by_edges, axis=1) > limit) | (self.root is None)
        se = np.where(se < 1e-10 * np.abs(est), 0.0, se)
        df = None if self.design_df is None else np.full(len(est), float(self.design_df))
        fmi = None
        if self.n_imputations:
            share = between_share(((by_root[:, -self.n_imputations :] / 10) ** 2).sum(axis=1), se**2)
            df = pooled_df(share, self.n_imputations - 1, self.design_df)
            fmi = missing_information(share, df)
        est, se = np.where(undetermined, np.nan, est), np.where(no_error, np.nan, se)
        return Estimates(est, se, by_root / 10, df, fmi, testable=not self.model.has_priors)


def _over_draws(function: Callable[[np.ndarray], np.ndarray], vectors: np.ndarray) -> Estimates:
    with np.errstate(all="ignore"):
        size = max(len(function(vectors[:, :1])), 1)
        vectors = vectors[:, evenly(vectors.shape[1], max(VALUES_KEPT // size, FEWEST_DRAWS))]
        count, step = vectors.shape[1], int(np.clip(VALUES_AT_ONCE // size, 1, MOST_AT_ONCE))
        draws = np.hstack([function(vectors[:, start : start + step]) for start in range(0, count, step)])
        est, root = np.median(draws, axis=1), (draws - draws.mean(axis=1, keepdims=True)) / np.sqrt(count - 1)
        se = np.linalg.norm(root, axis=1)
    return Estimates(est, np.where(se < 1e-10 * np.abs(est), 0.0, se), root, testable=False, draws=draws)
