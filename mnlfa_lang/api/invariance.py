"""The invariance sequence in one call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.invariance import Sequencer, Step
from mnlfa_lang.api.by import check_proportion, split_commas
from mnlfa_lang.api.fitting import quiet_fit, warned
from mnlfa_lang.api.front import ModelText, extended, read
from mnlfa_lang.api.result import Fit
from mnlfa_lang.compiler.runtime import computing
from mnlfa_lang.data.binding import bind, load_table
from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import ModelError, OptionError, located, suggest
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.ir.options import Options
from mnlfa_lang.report.export import json_ready
from mnlfa_lang.report.invariance import invariance_text
from mnlfa_lang.report.tabular import Tabular
from mnlfa_lang.syntax.formatter import quote

INDICES = ("aic", "bic", "chisq", "chisq_scaled", "df", "cfi", "rmsea")


@dataclass(frozen=True, repr=False)
class Invariance(Tabular):
    """`table` has a row for each model, tested against the one named in `against`; `fits` has each by name.

    Where `terms` take the place of groups, `anchors` are the items that set the factors' scales. `exempt` are the
    parameters that the model itself leaves free at every step.
    """

    table: pd.DataFrame
    fits: dict[str, Fit]
    anchors: tuple[str, ...] = ()
    exempt: tuple[str, ...] = ()
    terms: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return json_ready({"models": self.table, "anchors": self.anchors, "exempt": self.exempt})

    def __str__(self) -> str:
        model = self.fits["configural"].model
        numeric = [each.name for each in model.covariates if each.name in self.terms and not each.levels]
        return invariance_text(self.table, self.anchors, self.exempt, numeric, model.options.robust)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"Invariance": self.table}


def invariance(
    model: ModelText,
    data: Any = None,
    by: str | Sequence[str] | None = None,
    search: bool = False,
    alpha: float = 0.05,
    **options: Any,
) -> Invariance:
    """Fit and compare the configural, metric, scalar and strict models.

    `by` is a grouping column (by default the model's `@group`), or terms such as `["male", "age"]`. With `search`,
    a step that is rejected at `alpha` frees one item at a time until it is not.
    """
    check_proportion("alpha", alpha, 0.05)
    tree, declared = read(model, options)
    with located(tree.source):
        table = load_table(data, declared.options)
    terms = _terms(by, table)
    moderators = {covariate.name for covariate in bind(tree, table, declared)[0].covariates}
    if len(terms) == 1 and terms[0] not in moderators and _is_grouping(terms[0], table, declared.options):
        options, terms = options | {"group": terms[0]}, []
        declared = read(tree, options)[1]
    if not terms and not declared.options.group:
        raise ModelError("invariance needs groups or covariates", "Add `@group`, or name them with `by`.")
    fits: dict[int, Fit] = {}

    def refit(text: str, changes: Mapping[str, Any]) -> Fitted:
        result = quiet_fit(extended(tree.source, text), table, {**options, **changes})
        fits[id(result._fitted)] = result
        return result._fitted

    written = [quote(term) if term in table.position else f"({term})" for term in terms]
    sequencer = Sequencer(bind(tree, table, declared)[0], written, refit)
    with computing():
        steps = sequencer.run(search, alpha)
    named = {step.name: warned(fits[id(step.fitted)]) for step in steps}
    frame = pd.DataFrame([_record(step, named) for step in steps], index=list(named))
    frame = frame.astype({"df": "Int64", "df_diff": "Int64"})
    return Invariance(frame, named, sequencer.anchor_items, sequencer.exempt, tuple(terms))


def _terms(by: str | Sequence[str] | None, table: Table) -> list[str]:
    terms = split_commas(by, "by")
    for term in terms:
        if term.isidentifier() and term not in table.position:
            raise OptionError(f"`by` names {term}, which is not a column", suggest(term, table.position, "columns"))
    return terms


def _is_grouping(term: str, table: Table, options: Options) -> bool:
    """A categorical or two-valued column is, unless the model has other groups."""
    if options.group or term not in table.position:
        return term == options.group
    column = table.column(term)
    categorical = column.categorical or column.names_categories or term in options.categorical
    return categorical or not column.numeric or len(column.levels or ()) == 2


def _record(step: Step, fits: Mapping[str, Fit]) -> dict[str, Any]:
    fit, test = fits[step.name], step.test
    before = fits[step.against].indices if step.against else {}
    return {
        "name": step.name,
        "n_parameters": fit.n_parameters,
        "loglik": fit.loglik,
        **{name: fit.indices.get(name, np.nan) for name in INDICES},
        "against": step.against,
        "chisq_diff": test.chisq if test else np.nan,
        "df_diff": test.df if test else np.nan,
        "p": test.p if test else np.nan,
        **{f"{name}_diff": fit.indices.get(name, np.nan) - before.get(name, np.nan) for name in ("cfi", "rmsea")},
        "freed": [slot.parameter_name() for slot in step.freed],
        "note": step.note,
    }
