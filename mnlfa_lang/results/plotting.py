"""A fit's figures: which covariates go on the axis and the lines, and at what values."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mnlfa_lang.analysis.checks.residuals import exogenous
from mnlfa_lang.analysis.dif.score_shifts import dif_rows, score_shifts
from mnlfa_lang.analysis.scoring.precision import main_factors
from mnlfa_lang.analysis.simulation import draw_sample
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.errors import OptionError, suggest
from mnlfa_lang.ir.arguments import split_commas
from mnlfa_lang.ir.validation import moderators
from mnlfa_lang.report.plots import checks, curves
from mnlfa_lang.report.plots.dif import plot_effect_sizes
from mnlfa_lang.results.fit import Fit

AXIS_POINTS = 40
MAX_LINES = 24
USUAL_LINES, USUAL_BANDS = 7, 4  # that can be told apart
SIMULATED_ROWS = 5000
MAX_REFITTED_ROWS = 50_000


class Plots:
    """Each method returns a matplotlib figure. `by` is a covariate, by default the first that matters.

    Keywords give covariates' values, and several values give several lines. Any other covariate is at its
    reference level or its mean.
    """

    def __init__(self, fit: Fit) -> None:
        self._fit, self._population = fit, fit._population

    def factors(self, by: str | None = None, level: float = 0.95, **values: Any) -> Figure:
        """The factors' means, SDs and correlations against a covariate, with confidence bands."""
        population, names = self._population, self._covariates()
        continuous = [name for name in names if not population.is_discrete(name) and name not in values]
        by = self._chosen(by, [*continuous, *names])
        discrete = population.is_discrete(by)
        lines = [] if values else [name for name in self._banded() if name != by][:1]
        low, high = population.distinct(by)[[0, -1]]
        axis = self._usual(by) if discrete else np.linspace(low, high, AXIS_POINTS)
        at = self._grid({**{name: self._usual(name) for name in lines}, by: axis, **values})
        table = self._fit.impact(at, level)
        x = [_spelled(row[by]) if discrete else row[by] for row in _combinations(at)]
        table = table.assign(x=np.repeat(x, len(table) // len(x)), line=self._lines(table, at, by))
        return curves.plot_factors(table, by, discrete)

    def items(self, by: str | None = None, items: str | Sequence[str] | None = None, **values: Any) -> Figure:
        """Expected item scores along the factor, by covariate values. By default, of the items with DIF on them."""
        model, at = self._fit.model, self._at_lines(by, values)
        known, varying = main_factors(model), {name for name, each in at.items() if np.size(each) > 1}
        by_group = bool(model.group and model.group.name in varying)
        rows = [row for row in dif_rows(model) if by_group or varying.intersection(moderators(model, row))]
        with_dif = {row.slot.target for row in rows if row.slot and row.slot.kind not in ("variance", "covariance")}
        names = split_commas(items, "items") or [name for name in known if name in with_dif] or list(known)
        if unknown := [name for name in names if name not in known]:
            raise OptionError(f"{unknown[0]} is not an item of a factor", suggest(unknown[0], known, "items"))
        table = self._fit._implications.item_curves(at, {})
        table = table.assign(line=self._lines(table, at), factor=table["name"].map(known))
        return curves.plot_curves(table[table["name"].isin(names)], "expected", "Expected item score")

    def information(self, by: str | None = None, **values: Any) -> Figure:
        """The test information along each factor, by covariate values."""
        table = self._fit.information(at := self._at_lines(by, values))
        table = table.assign(line=self._lines(table, at), factor=table["name"])
        return curves.plot_curves(table, "information", "Test information")

    def effect_sizes(self) -> Figure:
        """The sizes of the model's DIF, by item and covariate."""
        return plot_effect_sizes(self._fit.effect_sizes())

    def means(self, by: str | None = None) -> Figure:
        """Observed against implied item means, across a covariate."""
        by = self._chosen(by, self._binned())
        return checks.plot_means(self._residuals(by), by)

    def covariances(self, by: str | None = None) -> Figure:
        """Observed against implied item covariances, across a covariate."""
        by = self._chosen(by, self._binned())
        return checks.plot_covariances(self._residuals(by), by, main_factors(self._fit.model))

    def score_shifts(self, by: str | None = None) -> Figure:
        """How far each score moves when DIF is ignored. A saved fit shows it for simulated people."""
        shifts = self._shifts
        return checks.plot_score_shifts(shifts, self._groups(self._chosen(by, self._with_dif())))

    def _residuals(self, by: str) -> pd.DataFrame:
        if (table := self._fit.residuals(by)).empty:
            raise OptionError(f"too few people share each value of {by}", "Choose another covariate.")
        return table

    @cached_property
    def _people(self) -> Likelihood:
        fit = self._fit
        if fit._table is None or fit._record.counts.from_moments:
            sample = draw_sample(fit._solution, self._population.spread(SIMULATED_ROWS), np.random.SeedSequence(0))
        else:
            sample = fit._fitted.likelihood.sample
            sample = sample.take(np.unique(np.linspace(0, len(sample.weights) - 1, MAX_REFITTED_ROWS).astype(int)))
        return fit._record.integration.likelihood(fit.model, sample)

    @cached_property
    def _shifts(self) -> dict[str, pd.DataFrame]:
        with computing():
            return score_shifts(self._people, self._fit._solution.vector)

    def _shift_sizes(self) -> pd.DataFrame:
        records, weights = [], self._people.sample.population_weights
        for factor, scores in self._shifts.items():
            scores = scores.dropna()
            sd = np.sqrt(np.cov(scores["score"], aweights=weights[scores.index]))
            change = (scores["ignoring"] - scores["score"]) / sd
            groups = [each for name in self._with_dif() for each in change.groupby(self._groups(name), observed=True)]
            for title, moved in [("everyone", change), *groups]:
                size = moved.abs()
                mean, mean_size, share = np.average([moved, size, size > 0.2], axis=1, weights=weights[moved.index])
                records.append((factor, title, mean, mean_size, size.max(), share))
        return pd.DataFrame(
            records, columns=["name", "people", "mean_change", "mean_size", "largest", "share_over_0.2"]
        )

    def _groups(self, by: str) -> pd.Series:
        """Each of those people's level, or side of the mean."""
        values, population = self._people.sample.covariates.values[by], self._population
        if population.is_discrete(by):
            shown = self._commonest(by)
            places = np.array([shown.index(value) if value in shown else len(shown) for value in self._usual(by)])
            codes = places[np.searchsorted(population.distinct(by), values).clip(max=len(places) - 1)]
            names = [*(f"= {_spelled(value)}" for value in shown), "is another"]
        else:
            mean = population.mean(by)
            codes, names = 1 * (values > mean), ["below its mean", "above its mean"]
        return pd.Series(pd.Categorical.from_codes(codes, [f"{by} {name}" for name in names]))

    def _covariates(self) -> list[str]:
        return list(self._population.covariates.values)

    def _binned(self) -> list[str]:
        """Those that have residuals, the continuous ones first."""
        return sorted(exogenous(self._fit.model), key=self._population.is_discrete)

    def _banded(self) -> list[str]:
        """Those with so few levels that each can have a confidence band."""
        discrete = filter(self._population.is_discrete, self._covariates())
        return [name for name in discrete if len(self._usual(name)) <= USUAL_BANDS]

    def _with_dif(self) -> list[str]:
        model, rows = self._fit.model, dif_rows(self._fit.model)
        by_group = [model.group.name] if model.group and rows else []
        return list(dict.fromkeys([*by_group, *(name for row in rows for name in moderators(model, row))]))

    def _chosen(self, by: str | None, preferred: list[str]) -> str:
        if by is None and not preferred:
            raise OptionError("this plot needs a covariate, and the model has none", "Add one, as in `f ~ age`.")
        if by is not None and by not in self._covariates():
            raise OptionError(
                f"{by} is not a covariate of the model", suggest(str(by), self._covariates(), "covariates")
            )
        return by or preferred[0]

    def _usual(self, name: str) -> list[Any]:
        """Its levels, or round numbers near its 10th, 50th and 90th percentiles."""
        population, levels = self._population, self._population.covariates.levels[name]
        if population.is_discrete(name):
            return [levels[int(value)] if levels else value for value in population.distinct(name)]
        found = np.quantile(
            population.covariates.values[name], [0.1, 0.5, 0.9], method="inverted_cdf", weights=population.weights
        )
        digits = 1 - int(np.floor(np.log10(3 * population.sd(name))))
        return list(dict.fromkeys(round(value, digits) or value for value in found.tolist()))

    def _commonest(self, name: str) -> list[Any]:
        """The usual values, or of too many levels the first and the largest others."""
        usual, population = self._usual(name), self._population
        if len(usual) <= USUAL_LINES:
            return usual
        shares = np.bincount(np.unique(population.covariates.values[name], return_inverse=True)[1], population.weights)
        return [usual[0], *(usual[1 + at] for at in sorted(np.argsort(-shares[1:], kind="stable")[: USUAL_LINES - 1]))]

    def _at_lines(self, by: str | None, values: Mapping[str, Any]) -> dict[str, Any]:
        preferred = [] if any(np.size(value) > 1 for value in values.values()) else self._with_dif()
        lines = [self._chosen(by, preferred)] if by or preferred else []
        return self._grid({**{name: self._commonest(name) for name in lines}, **values})

    def _grid(self, values: Mapping[str, Any]) -> dict[str, Any]:
        population = self._population
        others = (name for name in self._covariates() if name not in values)
        return {**values, **{n: self._usual(n)[0] if population.is_discrete(n) else population.mean(n) for n in others}}

    def _lines(self, table: pd.DataFrame, at: Mapping[str, Any], axis: str = "") -> list[str]:
        """The name of each row's line, in a table that runs through the combinations of `at`."""
        varying = [name for name, values in at.items() if np.size(values) > 1 and name != axis]
        if (count := int(np.prod([np.size(at[name]) for name in varying]))) > MAX_LINES:
            raise OptionError(f"a figure cannot have {count} lines", f"Give at most {MAX_LINES} values, by keyword.")
        names = [", ".join(f"{name} = {_spelled(row[name])}" for name in varying) for row in _combinations(at)]
        return [name for name in names for _ in range(len(table) // len(names))]


def _combinations(at: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(at, row)) for row in itertools.product(*(np.atleast_1d(each).tolist() for each in at.values()))]


def _spelled(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:z.0f}" if value % 1 == 0 or abs(value) >= 1000 else f"{value:.4g}"
