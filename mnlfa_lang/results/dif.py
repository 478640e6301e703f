"""What `dif` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from mnlfa_lang.errors import Diagnosis
from mnlfa_lang.report.dif import dif_overview, dif_text
from mnlfa_lang.report.export import json_ready
from mnlfa_lang.results.with_model import WithModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Dif(WithModel):
    """`items` has each tested item's statistics and its largest effect size, and `effects` every effect size.

    `screening` has the tests that chose the anchors. `model` is the model's text with the flagged items' DIF.
    """

    items: pd.DataFrame
    anchors: tuple[str, ...]
    effects: pd.DataFrame
    screening: pd.DataFrame
    settings: dict[str, Any]
    n_obs: int
    dropped: dict[str, int] = field(default_factory=dict)
    diagnoses: tuple[Diagnosis, ...] = ()

    @property
    def flagged(self) -> tuple[str, ...]:
        return tuple(self.items["name"][self.items["flagged"]])

    @property
    def trustworthy(self) -> bool:
        return not any(diagnosis.untrustworthy for diagnosis in self.diagnoses)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"DIF tests": self.items, "Effect sizes": self.effects}

    def plot(self) -> "Figure":
        """The effect sizes, by item and covariate."""
        from mnlfa_lang.report.plots.dif import plot_effect_sizes

        return plot_effect_sizes(self.effects, self.flagged)

    def to_dict(self) -> dict[str, Any]:
        parts = ("anchors", "flagged", "items", "effects", "screening", "model", "n_obs", "dropped", "trustworthy")
        diagnoses = [each.record() for each in self.diagnoses]
        return json_ready({**self.settings, **{name: getattr(self, name) for name in parts}, "diagnoses": diagnoses})

    def __str__(self) -> str:
        head = dif_overview(self.items, self.anchors, self.settings, self.n_obs, self.dropped)
        return dif_text(head, self.items, self.effects)
