"""The likelihood-ratio, score and Wald tests between two submodels."""

from dataclasses import replace
from typing import Literal

import numpy as np

from mnlfa_lang.compiler.likelihood import Curvature
from mnlfa_lang.estimation.comparison import Test
from mnlfa_lang.estimation.indices import chi_square_p
from mnlfa_lang.estimation.newton import is_above
from mnlfa_lang.estimation.submodels import Names, Submodel, Submodels

Kind = Literal["lrt", "score", "wald"]
Scaling = Literal["none", "mlr", "mlm"]

KINDS = {"lrt": "likelihood-ratio", "score": "score", "wald": "Wald"}
NOTHING_TO_TEST = "the data say nothing about these effects"
NOT_CONVERGED = "a fit did not converge"
NO_WALD = "an estimate is infinite or hardly determined, so this is a likelihood-ratio test"


def has_failed(test: Test) -> bool:
    return bool(test.df and np.isnan(test.p))


class Tester:
    """Robust tests use the observed information ("mlr"), or the expected one and fourth moments ("mlm")."""

    __test__ = False

    def __init__(self, models: Submodels, scaling: Scaling) -> None:
        self.models, self.scaling = models, scaling
        self._curvature: Curvature = "expected" if scaling == "mlm" else "observed"
        self._traces: dict[Names, float] = {}

    def test(self, kind: Kind, small: Names, large: Names, near: Submodel) -> Test:
        """Both fits start from `near`, if they are needed."""
        models = self.models
        df = len(models.entries(large)) - len(models.entries(small))
        if not df:
            return Test(np.nan, 0, np.nan, kind, note=NOTHING_TO_TEST)
        needed = {"lrt": (small, large), "score": (small,), "wald": (large,)}[kind]
        fits = [models.fit(free, near) for free in needed]
        chisq = np.nan
        if all(fit.converged for fit in fits):
            if kind == "lrt":
                chisq = self._likelihood_ratio(fits[0], fits[1], df)
            else:
                chisq = self._score(fits[0], large) if kind == "score" else self._wald(fits[0], large - small)
            if kind == "wald" and np.isnan(chisq):
                found = self.test("lrt", small, large, near)
                return replace(found, note=found.note or NO_WALD)
        for fit in fits:
            if fit is not near and fit is not models.base:
                fit.forget_derivatives()  # hundreds of fits would fill the memory
        if not np.isfinite(chisq):
            note = "the statistic is undefined" if all(fit.converged for fit in fits) else NOT_CONVERGED
            return Test(np.nan, df, np.nan, kind, note=note)
        return Test(float(chisq), df, chi_square_p(chisq, df), kind)

    def _likelihood_ratio(self, small: Submodel, large: Submodel, df: int) -> float:
        chisq = 2 * (large.loglik - small.loglik)
        if chisq < -0.1:  # one of the two is only a local maximum
            return np.nan
        if self.scaling == "none":
            return max(chisq, 0.0)
        # Satorra and Bentler's 2001 difference, or where that is not positive their 2010 one.
        difference = self._own_trace(large) - self._own_trace(small) if self.scaling == "mlr" else 0.0
        for curvature in (self._curvature, self.models.likelihood.positive_curvature):
            if not difference > 0:
                difference = self._trace(small, large.free, curvature) - self._trace(small, small.free, curvature)
        return max(chisq, 0.0) * df / difference if difference > 0 else np.nan

    def _score(self, small: Submodel, large: Names) -> float:
        own, wider = (self.models.axes(free, small.vector) for free in (small.free, large))
        added = np.linalg.svd(wider - own @ (own.T @ wider), full_matrices=False).U[:, : wider.shape[1] - own.shape[1]]
        closed_form = self.models.likelihood.structure.closed_form
        point = small.point("expected" if closed_form else "observed")
        efficient = added - own @ _inverse(own.T @ point.information @ own) @ (own.T @ point.information @ added)
        # As the score's variance, the observed information rejects twice too often at the 1% level.
        variance = point.information if closed_form and self.scaling == "none" else self._meat(small)
        return _quadratic_form(point.gradient @ efficient, efficient.T @ variance @ efficient)

    def _wald(self, large: Submodel, tested: Names) -> float:
        """NaN where a standard error is over one standard unit. Under separation, say, it would mean nothing."""
        models, entries = self.models, self.models.entries(sorted(tested))
        axes = models.axes(large.free, large.vector)
        # Orthonormal contrasts keep their digits where terms are nearly collinear.
        contrasts, triangle = np.linalg.qr((models.basis[entries] @ axes).T)
        sizes, directions = large.spectrum(self._curvature)
        along = directions.T @ contrasts
        pulled = along / np.maximum(np.abs(sizes), 1e-9 * sizes[-1])[:, None]
        variance = along.T @ pulled
        if not np.linalg.eigvalsh(variance)[-1] < 1:
            return np.nan
        if self.scaling != "none":
            pulled = axes @ (directions @ pulled)
            variance = pulled.T @ self._meat(large) @ pulled
        return _quadratic_form(np.linalg.lstsq(triangle.T, large.vector[entries], rcond=1e-300)[0], variance)

    def _own_trace(self, fit: Submodel) -> float:
        if fit.free not in self._traces:
            self._traces[fit.free] = self._trace(fit, fit.free, self._curvature)
        return self._traces[fit.free]

    def _trace(self, at: Submodel, free: Names, curvature: Curvature) -> float:
        axes = self.models.axes(free, at.vector)
        return float(
            (_inverse(axes.T @ at.point(curvature).information @ axes) * (axes.T @ self._meat(at) @ axes)).sum()
        )

    def _meat(self, at: Submodel) -> np.ndarray:
        if self.scaling != "mlm":
            return at.meat()
        gradient = at.point(self._curvature).gradient  # fourth moments are taken about the sample's second ones
        return at.meat() - np.outer(gradient, gradient) / self.models.likelihood.sample.n_obs


def _inverse(information: np.ndarray) -> np.ndarray:
    """A direction that has run to an edge, such as a variance of 0, counts as fixed."""
    if is_above(information, 1e-9 * np.trace(information)):
        return np.linalg.inv(information)
    return np.linalg.pinv(np.nan_to_num(information), rcond=1e-9, hermitian=True)


def _quadratic_form(values: np.ndarray, variance: np.ndarray) -> float:
    sizes, axes = np.linalg.eigh(np.nan_to_num(variance))
    return float(((values @ axes) ** 2 / sizes).sum()) if sizes[0] > 1e-12 * abs(sizes[-1]) else np.nan
