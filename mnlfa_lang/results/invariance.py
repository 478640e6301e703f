"""What `invariance` returns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from mnlfa_lang.report.export import json_ready
from mnlfa_lang.report.invariance import invariance_text
from mnlfa_lang.report.tabular import Tabular
from mnlfa_lang.results.fit import Fit


@dataclass(frozen=True, repr=False)
class Invariance(Tabular):
    """What `invariance` returns.

    Attributes
    ----------
    table
        A row for each model, tested against the one that `against` names.
    fits
        Each model's fit, by name.
    anchors
        Where terms take the place of groups, the items that set the factors' scales.
    exempt
        The parameters that the model itself leaves free at every step.
    terms
        The terms that take the place of groups, if any.
    """

    table: pd.DataFrame
    fits: dict[str, Fit]
    anchors: tuple[str, ...] = ()
    exempt: tuple[str, ...] = ()
    terms: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """What `mnlfa invariance --format json` prints.

        Returns
        -------
        dict
        """
        return json_ready({"models": self.table, "anchors": self.anchors, "exempt": self.exempt})

    def __str__(self) -> str:
        model = self.fits["configural"].model
        numeric = [each.name for each in model.covariates if each.name in self.terms and not each.levels]
        return invariance_text(self.table, self.anchors, self.exempt, numeric, model.options.robust)

    def tables(self) -> dict[str, pd.DataFrame]:
        """`table`, by its title.

        Returns
        -------
        dict of str to pandas.DataFrame
        """
        return {"Invariance": self.table}
