"""The forms in which any choice of anchors hands over its estimates."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, Effect
from mnlfa_lang.analysis.dif.moderators import Moderator
from mnlfa_lang.estimation.covariance import ClusterScores
from mnlfa_lang.inference.statistics import Test, hotelling_p
from mnlfa_lang.inference.submodels import Submodels

Function = Callable[[np.ndarray], np.ndarray]  # [entry, point] to [value, point]
GRID = 301
APART = 2.0  # SDs between two answers, from which each is outside the other's interval
TINY = 1e-9
FEW_CLUSTERS = "too few clusters bear on it"


class OverSets(NamedTuple):
    """Normal distributions with one SD: one for each set of anchors."""

    weights: np.ndarray
    means: np.ndarray
    sd: float

    @classmethod
    def normal(cls, mean: float, sd: float) -> "OverSets":
        return cls(np.ones(1), np.array([mean]), max(sd, TINY))

    def summary(self) -> tuple[float, float, float, float]:
        """The median, the SD and the 95% interval."""
        from scipy.special import ndtr, ndtri

        grid = np.linspace(self.means.min() - 3 * self.sd, self.means.max() + 3 * self.sd, GRID)
        below = ndtri((self.weights @ ndtr((grid - self.means[:, None]) / self.sd)).clip(1e-12, 1 - 1e-12))
        median, lower, upper = np.interp(ndtri([0.5, 0.025, 0.975]), below, grid)
        between = self.weights @ (self.means - self.weights @ self.means) ** 2
        return median, np.sqrt(self.sd**2 + between), lower, upper

    def camps(self) -> list[np.ndarray]:
        """The components about the density's peak, then those about the peak of the rest, and so on."""
        near = np.abs(self.means[:, None] - self.means) < APART * self.sd
        density, camps = np.exp(-(((self.means[:, None] - self.means) / self.sd) ** 2) / 2), []
        left = np.ones(len(self.means), bool)
        while left.any():
            camps.append(left & near[np.argmax(left * (density @ (self.weights * left)))])
            left &= ~camps[-1]
        return camps

    def where(self, keep: np.ndarray) -> "OverSets":
        return OverSets(self.weights[keep] / self.weights[keep].sum(), self.means[keep], self.sd)


class Reading(NamedTuple):
    """A quantity's distribution over the sets of anchors.

    `anchors` says which items are anchors in each, and `implied` has its distribution with each item as the only one.
    """

    mixture: OverSets
    anchors: dict[str, np.ndarray]
    implied: dict[str, OverSets]


class ItemContrast(NamedTuple):
    """One item's DIF on one design column. The sizes are standardised."""

    item: str
    term: Moderator
    column: str
    intercept: float
    loading: float
    test: Test
    weight: float
    effects: Sequence[Effect]
    own: "Own"

    @classmethod
    def of(cls, effects: Sequence[Effect], column: str, own: "Own", signs: np.ndarray | float = 1.0) -> "ItemContrast":
        """Of several loadings or groups, it keeps the largest effect."""
        own = own.with_signs(signs)
        sizes, test = own.axes @ own.estimate, own.test()
        intercept, loading = (
            max((size for size, each in zip(sizes, effects) if each.role == role and test.df), key=abs, default=np.nan)
            for role in DIF_ROLES
        )
        return cls(effects[0].slot.target, effects[0].term, column, intercept, loading, test, own.weight, effects, own)


class Anchored(Protocol):
    models: Submodels

    def item(self, name: str) -> tuple[list[Effect], "Own"]:
        """All its DIF that can be tested."""

    def cells(self, item: str) -> list[ItemContrast]:
        """For every column on which the item can have DIF."""

    def read(self, function: Function, columns: Sequence[str]) -> list[Reading]:
        """The distribution of each of a function's values, to first order. Each is an effect of its column."""

    def draws(self, count: int) -> np.ndarray:
        """Vectors [entry, draw] that differ as much as the data and the choice of anchors allow."""


def t_stretch(scores: ClusterScores | None, direction: np.ndarray) -> float:
    """How much wider an interval has to be because its standard error comes from few clusters."""
    from scipy.special import ndtri, stdtrit

    if scores is None or not (scores.sums @ direction).any():
        return 1.0
    return float(stdtrit(max(scores.along(direction[:, None]).df, 1), 0.975) / ndtri(0.975))


class Own(NamedTuple):
    """Some effects' estimates along the `axes` [effect, axis] about which the data say something."""

    axes: np.ndarray
    estimate: np.ndarray
    variance: np.ndarray
    df: float  # of `variance`, where that comes from clusters
    weight: float = 1.0  # for the p-value
    between_df: float = np.inf  # of `variance`, where that comes in part from imputations
    added: np.ndarray | float = 0.0  # to `variance`, for small levels

    def with_signs(self, signs: np.ndarray | float) -> "Own":
        return self._replace(axes=(signs * self.axes.T).T)

    def with_added(self, added: np.ndarray) -> "Own":
        """`added` is to the effects' covariance matrix."""
        return self._replace(added=self.added + self.axes.T @ added @ self.axes)

    def test(self, held: np.ndarray | None = None, free: np.ndarray | None = None) -> Test:
        """Wald's, of the effects that are neither `held` at 0 nor left `free`.

        `added` and `df` allow for the same noise in the variance, so the stricter counts, and not both.
        """
        if not np.any(self.added):
            return self._wald(held, free)
        widened = self._replace(variance=self.variance + self.added, df=np.inf, added=0.0).test(held, free)
        if np.isinf(self.df):
            return widened
        by_clusters = self._wald(held, free)
        return widened if widened.p > by_clusters.p else by_clusters

    def _wald(self, held: np.ndarray | None, free: np.ndarray | None) -> Test:
        if not len(self.estimate):
            return Test(np.nan, 0, np.nan, "wald")
        if not np.linalg.eigvalsh(self.variance)[0] > 0:
            return Test(np.nan, len(self.estimate), np.nan, "wald", note=FEW_CLUSTERS)
        chisq, rank = self._explained(np.ones(len(self.axes), bool) if held is None else ~held)
        if free is not None:
            chisq, rank = np.subtract((chisq, rank), self._explained(free))
        chisq, rank = max(chisq, 0.0), int(rank)
        p = hotelling_p(chisq, rank, self.df, self.between_df)
        return Test(chisq, rank, p, "wald", note=FEW_CLUSTERS * bool(rank and np.isnan(p)))

    def _explained(self, effects: np.ndarray) -> tuple[float, int]:
        """How much of the chi-square these effects can account for, and their rank."""
        reach, sizes, _ = np.linalg.svd(self.axes[effects].T, full_matrices=False)
        reach = reach[:, sizes > 0.5]
        weighed = np.linalg.solve(self.variance, reach)
        score = self.estimate @ weighed
        return float(score @ np.linalg.solve(reach.T @ weighed, score)), reach.shape[1]
