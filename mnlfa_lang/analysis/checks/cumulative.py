"""Tests of each item for any change along an ordered covariate, from cumulative scores (Merkle and Zeileis, 2013).

An item's scores are those of its intercept and loadings. They are first cleared of all that could pass for DIF: the
scores of the factors' distribution, of residual variances, and of items that clearly have DIF. Their sums up to each
cut of the covariate are then cleared of the model's own scores, which allows for whatever effects of the covariate it
has estimated. So the process is no Brownian bridge, and its covariance comes from the persons' or clusters' parts.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.checks.regression import column_basis, one_less_leverage
from mnlfa_lang.analysis.checks.slot_scores import SlotScores, parameter_scores
from mnlfa_lang.analysis.dif.models.moderated import studied_indicators
from mnlfa_lang.analysis.impact import fixed_at_zero
from mnlfa_lang.analysis.population import quantile_bins
from mnlfa_lang.estimation.covariance import ScoreSums
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.inference.statistics import adjusted, design_p
from mnlfa_lang.ir.model import Slot
from mnlfa_lang.ir.validation import active_slots

MAX_BINS, LEAST_BIN = 20, 10
SHIFTS = (-1.0, 1.0)  # of a factor's mean, in the SDs by which one person's responses locate it
SMOOTH_DEGREE = 3
LEFT = 1e-4  # of a variance. Less may be only the error of integration, whose mean is not 0
UNTESTED = "its change along the covariate is already in the model, or cannot be told from the factors'"


class ItemProcess(NamedTuple):
    """`cumulative` and `se` are [cut, slot], in SDs of the sum over everyone."""

    statistic: float
    p: float
    slots: list[Slot]
    cumulative: np.ndarray
    se: np.ndarray
    note: str = ""


class CumulativeScores:
    """`values` has each person's covariate, or NaN. Those without one still count in the model's estimates."""

    def __init__(self, fitted: Fitted, values: np.ndarray) -> None:
        model, self.sample = fitted.solution.model, fitted.likelihood.sample
        self.roots, known = np.sqrt(self.sample.weights)[:, None], ~np.isnan(values)  # for weighted least squares
        self.model_scores = parameter_scores(fitted) * self.roots
        self.indicators = studied_indicators(model, ())
        studied = {name for names in self.indicators.values() for name in names}
        responses = self.sample.by_item(model)
        self.answered = {name: known & ~np.isnan(values) for name, values in responses.items() if name in studied}
        self.bins = np.full(len(values), -1)
        self.bins[known] = _bins(values[known])
        self.lowest, self.highest = pd.Series(values[known]).groupby(self.bins[known]).agg(["min", "max"]).to_numpy().T
        shares = np.bincount(self.bins[known], self.sample.weights[known]) / self.sample.weights[known].sum()
        ranks = 2 * np.cumsum(shares) - shares - 1
        self.smooth = np.polynomial.legendre.legvander(ranks, SMOOTH_DEGREE)[self.bins, 1:] * known[:, None]

        zero = fixed_at_zero(model)
        slots = [slot for slot in active_slots(model) if slot.kind != "extra"]
        slots = [slot for slot in slots if not (slot.kind == "variance" and slot in zero)]
        slots = list(dict.fromkeys([*(Slot("intercept", name) for name in self.answered), *slots]))
        self.slots = {
            name: [slot for slot in slots if slot.target == name and slot.kind in ("intercept", "loading")]
            for name in self.answered
        }
        engine = SlotScores(fitted, slots)
        loglik, scores = engine.at(np.zeros(len(slots)))
        self.scores = dict(zip(slots, scores.T))
        tested = {slot for own in self.slots.values() for slot in own}
        self.nuisance = [slot for slot in slots if slot not in tested]
        self.impact = [slot for slot in self.nuisance if slot.target in self.indicators and not slot.sources]

        # A score guards against a small change in a factor's mean, and a likelihood ratio against a large one.
        self.ratios = []
        for slot in (Slot("intercept", factor) for factor in self.indicators):
            step = np.eye(len(slots))[slots.index(slot)] / np.sqrt(np.mean(self.scores[slot] ** 2))
            self.ratios += [np.expm1(engine.at(shift * step)[0] - loglik) for shift in SHIFTS]
        self.spent = self._already_modelled()

    def tests(self, adjust: str, alpha: float) -> tuple[dict[str, ItemProcess], list[str]]:
        """Each item against the others, less those that are set aside: one at a time, while the worst is flagged."""
        aside: list[str] = []
        while True:
            shared = self._regressors(aside)
            found = {name: self._test(name, aside, shared) for name in self.answered}
            p = dict(zip(found, adjusted(np.array([each.p for each in found.values()]), adjust)))
            flagged = [name for name in found if p[name] < alpha and name not in aside and self._spare(name, aside)]
            if not flagged:
                return found, aside
            aside.append(min(flagged, key=lambda name: (found[name].p, -found[name].statistic)))

    def _spare(self, name: str, aside: list[str]) -> bool:
        """Whether each of its factors would keep most of its items, to link the scale."""
        scales = (items for items in self.indicators.values() if name in items)
        return all(2 * (1 + len(set(items) & set(aside))) < len(items) for items in scales)

    def _columns(self, slots: list[Slot]) -> np.ndarray:
        return np.array([self.scores[slot] for slot in slots]).reshape(len(slots), len(self.roots)).T

    def _regressors(self, aside: list[str]) -> np.ndarray:
        """The model's scores, and those of smooth changes in the factors and in the items that are set aside."""
        changing = self._columns([*self.impact, *(slot for name in aside for slot in self.slots[name])]) * self.roots
        smooth = (changing[:, :, None] * self.smooth[:, None]).reshape(len(changing), -1)
        return column_basis(np.hstack([self.model_scores, smooth]), LEFT)

    def _steps(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Whether each person is at or below each cut, less the share who are, and each bin's share."""
        answered = self.answered[name]
        sizes = np.bincount(self.bins[answered], self.sample.weights[answered], len(self.lowest))
        shares = sizes / max(sizes.sum(), 1e-300)
        below = self.bins[:, None] <= np.arange(len(shares) - 1)
        return (below - np.cumsum(shares)[:-1]) * answered[:, None], shares

    def _already_modelled(self) -> set[Slot]:
        """The slots that the model lets differ between all the bins, as it can where the covariate has few values."""
        basis, spent = column_basis(self.model_scores), set()
        for name, slots in self.slots.items():
            steps = self._steps(name)[0] * self.roots
            for slot in slots:
                parts = steps * self.scores[slot][:, None]
                if ((basis.T @ parts) ** 2).sum() >= (1 - LEFT) * (parts**2).sum():
                    spent.add(slot)
        return spent

    def _efficient_scores(self, name: str, aside: list[str]) -> tuple[list[Slot], np.ndarray]:
        """Weighted and orthonormal: the intercept's, then what each loading's adds, wherever the factor's 0 is."""
        own, rows = self.slots[name], self.answered[name]
        others = [*self.nuisance, *(slot for item in aside for slot in self.slots[item])]
        others += [slot for slot in own if slot in self.spent]
        basis = column_basis((np.column_stack([self._columns(others), *self.ratios]) * self.roots)[rows], LEFT)
        n_nuisance, kept = basis.shape[1], []
        for slot in own:
            scores = (self.scores[slot] * self.roots[:, 0])[rows]
            rest = scores - basis @ (basis.T @ scores)
            if rest @ rest > LEFT * (scores @ scores):
                basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
                kept.append(slot)
        efficient = np.zeros((len(rows), len(kept)))
        efficient[rows] = basis[:, n_nuisance:]
        return kept, efficient

    def _test(self, name: str, aside: list[str], regressors: np.ndarray) -> ItemProcess:
        """Watson's form of the Cramér-von Mises statistic: the mean square of the sums over all intervals.

        MomentSums from the lowest value alone would weigh a trend four times as much as a U.
        """
        if name in aside:
            aside = [item for item in aside if item != name]
            regressors = self._regressors(aside)
        steps, shares = self._steps(name)
        if (shares > 0).sum() < 2:
            return _untested("too few values of the covariate have responses to it")
        slots, efficient = self._efficient_scores(name, aside)
        if not slots:
            return _untested(UNTESTED)
        parts = (steps[:, :, None] * efficient[:, None]).reshape(len(steps), -1)
        parts -= regressors @ (regressors.T @ parts)
        cumulative = self.roots[:, 0] @ parts
        sums = ScoreSums(self.sample, len(cumulative))
        # By Frisch and Waugh's theorem the sum is that of the residuals times the constant's own residuals.
        constant = self.roots - regressors @ (regressors.T @ self.roots)
        sums.add(slice(None), parts * constant / np.sqrt(one_less_leverage(regressors))[:, None])
        covariance = sums.covariance()

        at_cuts = (shares[:-1] + shares[1:]) / 2  # the rest is at the two ends, where the sums are 0
        form = np.kron(np.diag(at_cuts) - np.outer(at_cuts, at_cuts), np.eye(len(slots)))
        sizes = np.linalg.eigvals(form @ covariance).real
        statistic, shape = float(cumulative @ form @ cumulative), (-1, len(slots))
        se = np.sqrt(np.diag(covariance))
        p = mixture_p(_allowing_for_noise(statistic, sizes, self.sample.design_df), sizes)
        return ItemProcess(statistic, p, slots, cumulative.reshape(shape), se.reshape(shape))


def _allowing_for_noise(statistic: float, weights: np.ndarray, design_df: float | None) -> float:
    """The statistic that would be as rare if the weights were known, by Satterthwaite's chi-square and its F."""
    from scipy.special import chdtri

    if design_df is None:
        return statistic
    scale = weights @ weights / weights.sum()
    df = weights.sum() / scale
    return float(scale * chdtri(df, max(design_p(statistic / scale, df, df * design_df), 1e-300)))


def _untested(note: str) -> ItemProcess:
    return ItemProcess(np.nan, np.nan, [], np.zeros((0, 0)), np.zeros((0, 0)), note)


def _bins(values: np.ndarray) -> np.ndarray:
    """Equal values share a bin, so that the order of tied rows does not matter."""
    distinct, positions = np.unique(values, return_inverse=True)
    if len(distinct) <= MAX_BINS:
        return positions
    bins = quantile_bins(values, int(np.clip(len(values) // LEAST_BIN, 2, MAX_BINS)))
    return bins if bins.any() else 1 * (positions == positions.max())


def mixture_p(statistic: float, weights: np.ndarray) -> float:
    """The upper tail of a weighted sum of chi-squares on 1 degree of freedom, by Kuonen's saddlepoint approximation."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    statistic, weights = statistic / weights.max(), weights.clip(0) / weights.max()
    if statistic < 1e-9:
        return 1.0
    if abs(statistic - weights.sum()) < 1e-4:  # the formula is 0 / 0 at the mean
        statistic = weights.sum() + 1e-4
    lowest, highest = -len(weights) / statistic, 0.5 - 0.25 / max(statistic, 1.0)
    saddle = brentq(lambda t: (weights / (1 - 2 * t * weights)).sum() - statistic, lowest, highest)
    root = np.sign(saddle) * np.sqrt(2 * saddle * statistic + np.log1p(-2 * saddle * weights).sum())
    wald = saddle * np.sqrt(2 * ((weights / (1 - 2 * saddle * weights)) ** 2).sum())
    return float(ndtr(-root - np.log(wald / root) / root))


def process_table(scores: CumulativeScores, found: dict[str, ItemProcess]) -> pd.DataFrame:
    """Each process at the highest value of each bin, where the last is 0."""
    rows = [
        (name, slot.parameter_name(), slot.kind, value, cumulative, se)
        for name, each in found.items()
        for slot, sums, errors in zip(each.slots, each.cumulative.T, each.se.T)
        for value, cumulative, se in zip(scores.highest, [*sums, 0.0], [*errors, 0.0])
    ]
    return pd.DataFrame(rows, columns=["name", "parameter", "kind", "value", "cumulative", "se"])


def largest_change(scores: CumulativeScores, found: ItemProcess) -> tuple[str | None, str | None, float, float]:
    """The interval of the covariate with the largest sum: its parameter, `higher` or `lower`, and its two ends."""
    if not found.slots:
        return None, None, np.nan, np.nan
    process = np.pad(found.cumulative, ((1, 0), (0, 0)))
    at = int(np.ptp(process, axis=0).argmax())
    start, stop = sorted([int(process[:, at].argmin()), int(process[:, at].argmax())])
    slot, side = found.slots[at], "higher" if process[stop, at] > process[start, at] else "lower"
    return slot.kind, side, scores.lowest[start], scores.highest[stop - 1]
