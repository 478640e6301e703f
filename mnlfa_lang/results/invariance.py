"""What `invariance` returns."""

import os
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mnlfa_lang.errors import OptionError
from mnlfa_lang.ir.arguments import check_choice
from mnlfa_lang.report.export import json_ready
from mnlfa_lang.report.invariance import invariance_text
from mnlfa_lang.report.tabular import Tabular
from mnlfa_lang.results.fit import Fit
from mnlfa_lang.results.with_model import WithModel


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
    matched
        With `over`, each item's names at the successive times.
    """

    table: pd.DataFrame
    fits: dict[str, Fit]
    anchors: tuple[str, ...] = ()
    exempt: tuple[str, ...] = ()
    terms: tuple[str, ...] = ()
    matched: tuple[tuple[str, ...], ...] = ()
    _inputs: tuple[str | os.PathLike[str] | None, ...] = (None,)  # the data, then the model

    @property
    def models(self) -> dict[str, str]:
        """With `over`, each model's text by name, with any `@data` relative to the working folder."""
        return {name: self._written(name).model for name in self.fits if self.matched}

    def write(self, path: str | os.PathLike[str], step: str | None = None) -> None:
        """Write one of `models` as a `.mnl` file, with its `@data` relative to that file.

        Parameters
        ----------
        path
            Where to write it. The model's own file and its data are never replaced.
        step
            Its name. By default "scalar", or "partial scalar" if the search found one.
        """
        if not self.matched:
            raise OptionError("only the steps across time have a text", "Give `over`, or take a step from `fits`.")
        step = step or ("partial scalar" if "partial scalar" in self.fits else "scalar")
        check_choice("step", step, self.fits)
        self._written(step).write(path)

    def _written(self, step: str) -> WithModel:
        return WithModel(self.fits[step].model.source.text, self._inputs)

    def to_dict(self) -> dict[str, Any]:
        """What `mnlfa invariance --format json` prints.

        Returns
        -------
        dict
        """
        over_time = {"matched": self.matched, "texts": self.models} if self.matched else {}
        return json_ready({"models": self.table, "anchors": self.anchors, "exempt": self.exempt} | over_time)

    def __str__(self) -> str:
        model = self.fits["configural"].model
        numeric = [each.name for each in model.covariates if each.name in self.terms and not each.levels]
        return invariance_text(self.table, self.anchors, self.exempt, numeric, self.matched, model.options.robust)

    def tables(self) -> dict[str, pd.DataFrame]:
        """`table`, by its title.

        Returns
        -------
        dict of str to pandas.DataFrame
        """
        return {"Invariance": self.table}
