"""What a contrast's variance needs added where few rows bear on it, so that tests of DIF keep their level.

The error in one small level would hardly matter. But an item's test sums many levels, and looks for the clearest.
"""

import functools
import statistics
from collections.abc import Sequence

import numpy as np

from mnlfa_lang.analysis.dif.candidates import Candidates, Effect
from mnlfa_lang.analysis.dif.estimates import TINY, Own
from mnlfa_lang.analysis.dif.moderators import Moderator
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, caution
from mnlfa_lang.inference.nested_tests import KINDS, Kind
from mnlfa_lang.ir.graph import adjacency

FEW_ROWS = 100  # up to which the model's own variance is a floor for the sandwich; past it, the floor falls away
FEWEST_ROWS = 4
FEW_CLUSTERS = 15  # in a level; a likelihood ratio's 5% is about 9% with ten, and 35% with two
MOST_EXCESS = 0.025  # of sum(1 / rows) / sqrt(contrasts); at twice this, a likelihood ratio's 5% has become 8%
LINE = 2  # an item's intercept and loading


class SmallLevels:
    def __init__(self, candidates: Candidates) -> None:
        self._sample, self._robust = candidates.sample, candidates.model.options.robust
        responses = self._sample.by_item(candidates.model)
        self._answered = {
            name: np.logical_or.reduce([~np.isnan(responses[copy]) for copy in candidates.copies_of(name)])
            for name in candidates.items
        }
        self._with_variances = {each.slot.target for each in candidates.effects if each.role == "residual"}
        self._intercepts = [each for each in candidates.effects if each.role == "uniform"]
        self._sides: dict[str, list[np.ndarray]] = {}
        self._counts: dict[tuple[str, str], tuple[float, float]] = {}

    def floored(self, effects: Sequence[Effect], own: Own, plain: np.ndarray) -> Own:
        """With the sandwich no smaller than if the model were right. `plain` is the variance from the information.

        A sandwich comes from the estimate's own residuals, and is smallest just where that is most extreme.
        """
        if not (self._robust and len(plain)):
            return own
        rows, design_effects = np.array([self._count(each) for each in effects]).T
        scale = own.axes.T * np.sqrt(np.sqrt(FEW_ROWS / rows).clip(max=1) * design_effects) @ own.axes
        return own._replace(added=own.added + _shortfall(own.variance, scale @ plain @ scale))

    def for_residual_variance(self, effect: Effect, own: Own) -> np.ndarray:
        """What the covariance matrix of one contrast's effects gains, if its rows have to estimate that too."""
        variance, factor = own.variance + own.added, 1.0
        if len(variance) and effect.slot.target in self._with_variances:
            factor = _bartlett_factor(own.estimate, variance, self._count(effect)[0])
        return (factor - 1) * own.axes @ variance @ own.axes.T

    def item_test(self, chosen: Kind | None) -> tuple[Kind, list[Diagnosis]]:
        """The test against a set of anchors, which by default is one that keeps its level."""
        safe: Kind = "wald" if self.few_clusters else "score" if self._few_rows() else "lrt"
        if chosen is None or chosen in (safe, "score") or safe == "lrt":
            return chosen or safe, []
        units = "clusters" if self.few_clusters else "rows"
        cause = f"with so few {units} in each level, {KINDS[chosen]} tests find DIF where there is none"
        return chosen, [caution(DiagnosisKind.WEAK_LEVELS, cause, f"Use the {KINDS[safe]} test, or the anchors auto.")]

    @functools.cached_property
    def few_clusters(self) -> bool:
        """Whether a typical level has too few for a likelihood ratio's scaling, which then comes out small."""
        if (clusters := self._sample.clusters) is None or not self._intercepts:
            return False
        contrasts = {each.contrast: each.term for each in self._intercepts}
        counts = [[len(set(clusters[rows])) for rows in self._split(term, name)] for name, term in contrasts.items()]
        return statistics.harmonic_mean([min(filter(None, each)) for each in counts]) < FEW_CLUSTERS

    def _few_rows(self) -> bool:
        """Each contrast adds about 1 / rows of itself to an item's chi-square, whose SD grows only as their root."""
        if self._sample.is_clustered:  # their scaling allows for it, and a score test has little power
            return False
        at_risk = (each for each in self._intercepts if each.slot.target in self._with_variances)
        by_item = adjacency((each.slot.target, 1 / self._count(each)[0]) for each in at_risk)
        return any(sum(shares) / np.sqrt(len(shares)) > MOST_EXCESS for shares in by_item.values())

    def _count(self, effect: Effect) -> tuple[float, float]:
        """Its effective rows, by Kish's rule on each side and Welch's across, and their weights' design effect."""
        item, column = key = effect.slot.target, effect.contrast
        if column not in self._sides:
            self._sides[column] = self._split(effect.term, column)
        if key not in self._counts:
            weights = [self._sample.weights[rows[self._answered[item][rows]]] for rows in self._sides[column]]
            totals, squares = np.array([(each.sum(), each @ each) for each in weights if len(each)]).T
            variances = squares / totals**2 if self._robust else 1 / totals
            rows = max(variances.sum() ** 2 / (variances**3).sum(), FEWEST_ROWS)
            self._counts[key] = rows, variances.sum() / (1 / totals).sum()
        return self._counts[key]

    def _split(self, term: Moderator, column: str) -> list[np.ndarray]:
        """The rows of a level and the rest, or those of each value of a two-valued term, or else all."""
        expression, every = term.column(column), np.arange(len(self._sample.weights))
        if expression is None or term.latent or term.is_time:
            return [every]
        (design,) = self._sample.covariates.design([expression])
        inside = design != (0 if term.reference_columns else design.min())
        return [every[inside], every[~inside]] if term.reference_columns or len(np.unique(design)) == 2 else [every]


def _shortfall(variance: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """What has to be added to a covariance matrix for it to reach the `floor` in every direction."""
    root = np.linalg.cholesky(floor)
    ratios, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, variance).T))
    return root @ axes * (1 - ratios).clip(min=0) @ (root @ axes).T


def _bartlett_factor(estimate: np.ndarray, variance: np.ndarray, rows: float) -> float:
    """A Wald statistic over its chi-square, where the residual variance comes from the same rows.

    That chi-square is the likelihood ratio with Bartlett's correction, which for a line's two coefficients is exact.
    """
    if not np.linalg.eigvalsh(variance)[0] > 0:
        return 1.0
    wald = max(estimate @ np.linalg.solve(variance, estimate), TINY)
    return wald / ((rows - LINE) * np.log1p(wald / rows))
