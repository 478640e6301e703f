"""What `dif` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from mnlfa_lang.errors import Diagnosis
from mnlfa_lang.report.dif import dif_overview, dif_text
from mnlfa_lang.report.export import json_ready
from mnlfa_lang.report.verdict import verdict
from mnlfa_lang.results.with_model import WithModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Dif(WithModel):
    """The items' tests for DIF, and the impact that is left once it is allowed for.

    Attributes
    ----------
    items
        Each tested item's statistics, its flag, the terms that it is biased `by`, and its largest effect size.
    anchors
        The chosen set or, for "auto" and "alignment", the items without any DIF.
    contrasts
        Each item's standardised DIF and test on each level or continuous term.
    effects
        Every effect size, with 95% intervals for the totals.
    impact
        The effects on the factors' means and log variances, by parameter name, with 95% intervals.
    levels
        For covariates of three or more levels, each one's factor means against the average person's.
    rivals
        Sets of anchors that fit about equally and give different impact. It is empty if there are none.
    implied
        The impact that each item would give as the only anchor.
    screening
        The tests by which "rank" or "iterative" chose.
    settings
        The arguments in force.
    n_obs
        The number of rows used.
    dropped
        The number left out, by reason.
    diagnoses
        What is wrong or doubtful.
    model
        The model's text with the impact and the flagged DIF.
    """

    items: pd.DataFrame
    anchors: tuple[str, ...]
    contrasts: pd.DataFrame
    effects: pd.DataFrame
    impact: pd.DataFrame
    levels: pd.DataFrame
    rivals: pd.DataFrame
    implied: pd.DataFrame
    screening: pd.DataFrame
    settings: dict[str, Any]
    n_obs: int
    _declared: tuple[str, ...]  # the items whose DIF is the model's own, and is not flagged
    dropped: dict[str, int] = field(default_factory=dict)
    diagnoses: tuple[Diagnosis, ...] = ()

    @property
    def flagged(self) -> tuple[str, ...]:
        """The items with DIF."""
        return tuple(self.items["name"][self.items["flagged"]])

    @property
    def trustworthy(self) -> bool:
        """Whether every item could be tested, in a sound model."""
        return not any(diagnosis.untrustworthy for diagnosis in self.diagnoses)

    @property
    def verdict(self) -> list[str]:
        """A few plain sentences: any rival anchors, the biased items, whether that matters, and the impact."""
        return verdict(self.items, self.effects, self.impact, self.levels, self.rivals, self._declared, self.settings)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables by title, as `to_html` and the like write them.

        Returns
        -------
        dict of DataFrame
        """
        more = {"Impact": self.impact, "Levels": self.levels, "Rival anchors": self.rivals}
        return {"DIF tests": self.items, "Effect sizes": self.effects} | {k: v for k, v in more.items() if len(v)}

    def plot(self) -> "Figure":
        """Plot the effect sizes, by item and covariate.

        Returns
        -------
        Figure
        """
        from mnlfa_lang.report.plots.dif import plot_effect_sizes

        return plot_effect_sizes(self.effects, self.flagged)

    def plot_anchors(self) -> "Figure":
        """Plot the impact that each item would imply as the only anchor, against the estimate and its rivals.

        It needs `anchors="auto"`. Of many effects it shows twelve, first those with rivals or flags.

        Returns
        -------
        Figure
        """
        from mnlfa_lang.report.plots.anchors import plot_anchors

        return plot_anchors(self.implied, pd.concat([self.impact, self.levels]), self.rivals, self.contrasts)

    def plot_contrasts(self) -> "Figure":
        """Plot a heat map of each item's DIF by level or term, with the flagged cells marked.

        Returns
        -------
        Figure
        """
        from mnlfa_lang.report.plots.anchors import plot_contrasts

        return plot_contrasts(self.contrasts)

    def plot_levels(self) -> "Figure":
        """Plot each level's factor means in order, with their intervals.

        Returns
        -------
        Figure
        """
        from mnlfa_lang.report.plots.anchors import plot_levels

        return plot_levels(self.levels)

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON has it, under the same names.

        Returns
        -------
        dict
        """
        tables = ("items", "contrasts", "effects", "impact", "levels", "rivals", "implied", "screening")
        parts = ("verdict", "anchors", "flagged", *tables, "model", "n_obs", "dropped", "trustworthy")
        diagnoses = [each.record() for each in self.diagnoses]
        return json_ready({**self.settings, **{name: getattr(self, name) for name in parts}, "diagnoses": diagnoses})

    def __str__(self) -> str:
        head = dif_overview(self.items, self.anchors, self.settings, self.n_obs, self.dropped)
        tables = self.contrasts, self.effects, self.impact, self.levels, self.rivals
        return dif_text(self.verdict, head, self.items, *tables)
