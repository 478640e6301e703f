"""One fit in which every item has all its DIF, and the normal approximation to the likelihood there.

That model is not identified, since DIF that the items share is the same as impact. Broad normal priors pick one point
on the ridge and keep a separated item's estimates finite. They are taken out again before anything is inferred.
"""

from functools import cached_property

import numpy as np

from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, Candidates, Effect
from mnlfa_lang.analysis.dif.effect_units import beside_base, by_entry, standardised
from mnlfa_lang.engine.likelihood import Curvature, Evaluation, Likelihood
from mnlfa_lang.estimation.covariance import ClusterScores, cluster_scores, score_covariance
from mnlfa_lang.estimation.optimizers import newton
from mnlfa_lang.inference.submodels import Submodels
from mnlfa_lang.ir.model import Slot
from mnlfa_lang.progress import Advance

# The priors' variances, of standardised effects.
BROAD = 4.0
BROAD_MEAN = 100.0
BROAD_LOG_VARIANCE = 9.0
ROUGHLY = 0.5  # squared standard errors from the maximum
CLOSELY = 1e-3


class WithPriors:
    """A likelihood times normal priors on `readings` @ vector."""

    def __init__(self, likelihood: Likelihood, readings: np.ndarray, means: np.ndarray, variances: np.ndarray) -> None:
        self.likelihood, self.readings, self.means, self.variances = likelihood, readings, means, variances
        self.n_obs, self.n_rows, self.closed_form = likelihood.n_obs, likelihood.n_rows, likelihood.closed_form
        self.positive_curvature = likelihood.positive_curvature
        self._basis = self._along = self._information = np.eye(0)

    def evaluate(self, vector: np.ndarray, basis: np.ndarray, curvature: Curvature = "none") -> Evaluation:
        if basis is not self._basis:
            self._basis, self._along = basis, self.readings @ basis
            self._information = self._along.T / self.variances @ self._along
        point, errors = self.likelihood.evaluate(vector, basis, curvature), self.readings @ vector - self.means
        return Evaluation(
            point.loglik - errors @ (errors / self.variances) / 2,
            point.gradient - errors / self.variances @ self._along,
            point.information + (0 if curvature == "none" else self._information),
        )


class WideFit:
    """Coordinates are the base model's directions, then the standardised `effects`, which start at `first`.

    After `maximise`, the log-likelihood near `position` is `linear` @ x - x @ `information` @ x / 2.
    """

    def __init__(self, candidates: Candidates, models: Submodels, advance: Advance) -> None:
        self.models, self.advance = models, advance
        effects = self.effects = by_entry(models, candidates.effects)
        (moves, readings), self.signs = standardised(models, effects, candidates.effects), _signs(models, effects)
        self.basis, self._readings = beside_base(models, moves * self.signs), self.signs[:, None] * readings
        self.first = self.basis.shape[1] - len(effects)
        self.broad = np.array([_broad_variance(effect) for effect in effects])
        self.vector, self.converged = models.base.vector, False
        self.position = self.linear = np.zeros(self.basis.shape[1])
        self.information = np.eye(0)

    def maximise(self, centre: np.ndarray, exactly: bool) -> None:
        """With the priors centred on these standardised effects."""
        likelihood, basis = self.models.likelihood, self.basis
        objective = WithPriors(likelihood, self._readings, centre, self.broad)
        known = self.information + np.diag(self.precisions(self.broad)) if self.information.size else None
        start = self.at(self.given_effects(self.broad, centre)) if self.information.size else self.vector
        goal = CLOSELY if exactly else ROUGHLY
        run = newton.maximise(objective, start, basis, self.advance, roughly=goal, information=known)
        if not run.decrement < goal:
            run = newton.maximise(objective, self.vector, basis, self.advance)
        self.converged = run.decrement < goal
        self.vector = run.vector
        vars(self).pop("by_cluster", None)
        point = likelihood.evaluate(self.vector, basis, "observed" if exactly else likelihood.positive_curvature)
        if not newton.is_above(point.information + np.diag(self.precisions(self.broad)), 0.0):
            point = likelihood.evaluate(self.vector, basis, likelihood.positive_curvature)
        self.position = np.r_[np.zeros(self.first), self._readings @ self.vector]
        self.information, self.linear = point.information, point.gradient + point.information @ self.position

    def at(self, positions: np.ndarray) -> np.ndarray:
        """[..., coordinate] to vectors [..., entry]."""
        return self.vector + (positions - self.position) @ self.basis.T

    def precisions(self, variances: np.ndarray) -> np.ndarray:
        """Of priors on the effects, for every coordinate. A trace for the others holds a variance that is at 0."""
        return np.r_[np.full(self.first, 1e-4), 1 / variances]

    def given_effects(self, variances: np.ndarray, means: np.ndarray) -> np.ndarray:
        """The mode under normal priors."""
        precisions = self.precisions(variances)
        pulls = precisions * np.r_[np.zeros(self.first), means]
        return np.linalg.solve(self.information + np.diag(precisions), self.linear + pulls)

    @cached_property
    def by_cluster(self) -> ClusterScores | None:
        likelihood = self.models.likelihood
        if likelihood.sample.clusters is None:
            return None
        return cluster_scores(likelihood, self.vector, self.basis, likelihood.persons.design)

    def excess(self) -> np.ndarray | None:
        """How far the scores' covariance exceeds the information, if errors are to be robust."""
        likelihood = self.models.likelihood
        if not likelihood.model.options.robust:
            return None
        meat = self.by_cluster.covariance if self.by_cluster else score_covariance(likelihood, self.vector, self.basis)
        return meat - self.information


def _broad_variance(effect: Effect) -> float:
    return BROAD if effect.role in DIF_ROLES else BROAD_LOG_VARIANCE if effect.slot.kind == "variance" else BROAD_MEAN


def _signs(models: Submodels, effects: list[Effect]) -> np.ndarray:
    """DIF that favours one side has the opposite sign in an item that is worded in reverse."""
    values = models.parameters.values(models.base.vector)
    loadings: dict[Slot, float] = {}
    for (slot, _), at in models.parameters.baselines.items():
        if slot and slot.kind == "loading":
            loadings[slot] = loadings.get(slot, 0.0) + values[at]
    units = models.fitted.units
    by_size = sorted(loadings, key=lambda slot: abs(loadings[slot]) * units[slot.sources[0]])
    strongest = {slot.target: loadings[slot] for slot in by_size}
    return np.array([-1.0 if loadings.get(e.slot, strongest.get(e.slot.target, 1)) < 0 else 1.0 for e in effects])
