"""The likelihood-ratio, score and Wald tests between two submodels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from mnlfa_lang.engine.likelihood import Curvature
from mnlfa_lang.inference.statistics import (
    FLAT,
    Test,
    design_p,
    efficient_directions,
    hotelling_p,
    quadratic_form,
    sandwich_trace,
    satorra_bentler,
)
from mnlfa_lang.inference.submodels import SAME_FIT, Names, Submodel, Submodels

Kind = Literal["lrt", "score", "wald"]
Scaling = Literal["none", "mlr", "mlm"]

KINDS = {"lrt": "likelihood-ratio", "score": "score", "wald": "Wald"}
NOTHING_TO_TEST = "the data say nothing about these effects"
NOT_CONVERGED = "a fit did not converge"
FEW_CLUSTERS = "too few clusters bear on it for a Wald test, so this is a likelihood-ratio test"
NO_WALD = "an estimate is infinite or hardly determined, so this is a likelihood-ratio test"


def has_failed(test: Test) -> bool:
    return bool(test.df and np.isnan(test.p))


class Tester:
    """Robust tests use the observed information ("mlr"), or the expected one and fourth moments ("mlm")."""

    __test__ = False

    def __init__(self, models: Submodels, scaling: Scaling) -> None:
        self.models, self.scaling = models, scaling
        self._curvature: Curvature = "expected" if scaling == "mlm" else "observed"
        self._design_df = models.likelihood.sample.design_df
        self._traces: dict[Names, float] = {}
        self._last: list[Submodel] = []

    def test(self, kind: Kind, small: Names, large: Names, near: Submodel) -> Test:
        """Both fits start from `near`, if they are needed."""
        models = self.models
        df = len(models.entries(large)) - len(models.entries(small))
        if not df:
            return Test(np.nan, 0, np.nan, kind, note=NOTHING_TO_TEST)
        needed = {"lrt": (small, large), "score": (small,), "wald": (large,)}[kind]
        fits = [models.fit(free, near) for free in needed]
        for fit in set(self._last) - {near, *fits}:  # only now, as a search often goes on from the last test's fit
            fit.forget_derivatives()  # hundreds of fits would fill the memory
        self._last = [fit for fit in fits if fit is not near and fit is not models.base]
        chisq, p = np.nan, None
        if all(fit.converged for fit in fits):
            if kind == "lrt":
                chisq = self._likelihood_ratio(fits[0], fits[1], df)
            elif kind == "score":
                chisq = self._score(fits[0], large)
            else:
                chisq, p = self._wald(fits[0], large - small)
            if p is not None and np.isnan(p):
                found = self.test("lrt", small, large, near)
                return replace(found, note=found.note or (NO_WALD if np.isnan(chisq) else FEW_CLUSTERS))
        if not np.isfinite(chisq):
            note = "the statistic is undefined" if all(fit.converged for fit in fits) else NOT_CONVERGED
            return Test(np.nan, df, np.nan, kind, note=note)
        return Test(float(chisq), df, self._p(kind, chisq, df) if p is None else p, kind)

    def _p(self, kind: Kind, chisq: float, df: int) -> float:
        """Strata and replicates centre the scores, so a score test inverts a matrix as noisy as a Wald test's."""
        if kind == "score" and self._design_df:
            return hotelling_p(chisq, df, self._design_df)
        return design_p(chisq, df, self._design_df)

    def _likelihood_ratio(self, small: Submodel, large: Submodel, df: int) -> float:
        if large.loglik < small.loglik - SAME_FIT:
            large = self.models.refit(large, small)
        if not (large.converged and large.loglik > small.loglik - SAME_FIT):
            return np.nan
        factor = 1.0 if self.scaling == "none" else satorra_bentler(df, self._trace_differences(small, large))[0]
        return max(2 * (large.loglik - small.loglik), 0.0) / factor if factor > 0 else np.nan

    def _trace_differences(self, small: Submodel, large: Submodel) -> Iterator[float]:
        if self.scaling == "mlr":
            yield self._own_trace(large) - self._own_trace(small)
        for curvature in (self._curvature, self.models.likelihood.positive_curvature):
            yield self._trace(small, large.free, curvature) - self._trace(small, small.free, curvature)

    def _score(self, small: Submodel, large: Names) -> float:
        own, wider = (self.models.axes(free, small.vector) for free in (small.free, large))
        added = np.linalg.svd(wider - own @ (own.T @ wider), full_matrices=False).U[:, : wider.shape[1] - own.shape[1]]
        closed_form = self.models.likelihood.structure.closed_form
        point = small.point("expected" if closed_form else "observed")
        efficient = efficient_directions(point.information, own, added)
        # As the score's variance, the observed information rejects twice too often at the 1% level.
        variance = point.information if closed_form and self.scaling == "none" else self._meat(small)
        chisq, rank = quadratic_form(point.gradient @ efficient, efficient.T @ variance @ efficient)
        return chisq if rank == added.shape[1] else np.nan

    def _wald(self, large: Submodel, tested: Names) -> tuple[float, float]:
        """With its p. NaN where a standard error is over one standard unit: under separation it would mean nothing."""
        models, entries = self.models, self.models.entries(sorted(tested))
        axes = models.axes(large.free, large.vector)
        # Orthonormal contrasts keep their digits where terms are nearly collinear.
        contrasts, triangle = np.linalg.qr((models.basis[entries] @ axes).T)
        sizes, directions = large.spectrum(self._curvature)
        along = directions.T @ contrasts
        influence = along / np.maximum(np.abs(sizes), FLAT * sizes[-1])[:, None]
        variance = along.T @ influence
        if not np.linalg.eigvalsh(variance)[-1] < 1:
            return np.nan, np.nan
        if self.scaling != "none":
            influence = axes @ (directions @ influence)
            variance = influence.T @ self._meat(large) @ influence
        values = np.linalg.lstsq(triangle.T, large.vector[entries], rcond=1e-300)[0]
        chisq = quadratic_form(values, variance)[0]
        if not models.likelihood.sample.is_clustered:
            return chisq, design_p(chisq, len(entries), self._design_df)
        scores = large.by_cluster().along(influence)
        return chisq, hotelling_p(*quadratic_form(values, scores.covariance), scores.df)

    def _own_trace(self, fit: Submodel) -> float:
        if fit.free not in self._traces:
            self._traces[fit.free] = self._trace(fit, fit.free, self._curvature)
        return self._traces[fit.free]

    def _trace(self, at: Submodel, free: Names, curvature: Curvature) -> float:
        axes = self.models.axes(free, at.vector)
        return sandwich_trace(axes.T @ at.point(curvature).information @ axes, axes.T @ self._meat(at) @ axes)

    def _meat(self, at: Submodel) -> np.ndarray:
        if self.scaling != "mlm" or self._design_df:  # a design centres the scores itself
            return at.meat()
        gradient = at.point(self._curvature).gradient  # fourth moments are taken about the sample's second ones
        return at.meat() - np.outer(gradient, gradient) / self.models.likelihood.sample.n_obs
