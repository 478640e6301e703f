"""Simulation and the invariance sequence."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.invariance import Sequencer, Step
from mnlfa_lang.analysis.simulation import draw, given_vector
from mnlfa_lang.api.fitting import quiet_fit, warned
from mnlfa_lang.api.front import ModelText, read
from mnlfa_lang.api.result import Fit, json_ready
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.compiler.runtime import computing
from mnlfa_lang.data.binding import bind, load_table
from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import DataError, ModelError, OptionError, Source, located
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.ir.lower import lower_tree
from mnlfa_lang.report.summary import frame_text
from mnlfa_lang.syntax.formatter import quote
from mnlfa_lang.syntax.parser import parse
from mnlfa_lang.syntax.tree import Tree


def simulate(
    model: ModelText | Fit,
    data: Any = None,
    n: int | Mapping[Any, int] | None = None,
    seed: int | None = None,
    values: Mapping[str, float] | None = None,
    factors: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Draw responses from a fit, or from a model whose values are written in it or given in `values`.

    `data` holds the covariates; it defaults to the fit's data or the model's `@data`. `n` is the number of rows, drawn
    from `data` where that has another number, or a mapping from each group to its size. `factors` adds the true scores.
    """
    if seed is not None and seed < 0:
        raise OptionError("the seed is negative", "Give a whole number from 0.")
    for_rows, for_responses = np.random.SeedSequence(seed).spawn(2)
    if isinstance(model, Fit):
        if values or options or not model.converged:
            cause = "a fit has its own values and options" if model.converged else "the fit has not converged"
            raise OptionError(cause, "Simulate from model text to set the values yourself.")
        own = model._table if model._table.frequencies is None else None
        given = load_table(data, model.model.options) if data is not None else own
        return draw(
            model._solution.parameters,
            model.vector,
            _rows(given, n, model.model.options.group, for_rows),
            for_responses,
            factors,
        )
    tree, declared = read(model, options)
    with located(tree.source):
        given = load_table(data, declared.options) if data is not None or declared.options.data else None
        table = _rows(given, n, declared.options.group, for_rows)
        parameters = Parameters(lower_tree(tree, (table if given is None else given).schema(open=True), declared))
        return draw(
            parameters,
            given_vector(parameters, dict(values if values is not None else {})),
            table,
            for_responses,
            factors,
        )


def _rows(
    table: Table | None, n: int | Mapping[Any, int] | None, group: str | None, seed: np.random.SeedSequence
) -> Table:
    sizes = list(n.values()) if isinstance(n, Mapping) else [] if n is None else [n]
    if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes) or (table is None and not sizes):
        raise OptionError("the number of rows is not given, or is not a positive whole number", "Pass `n`, or data.")
    if isinstance(n, Mapping):
        if not group or table is not None:
            raise OptionError("sizes by group need `@group` and no data", "Pass one number, or drop the data.")
        return Table(pd.DataFrame({group: np.repeat(list(n), sizes)}))
    if table is None:
        return Table(pd.DataFrame(index=range(sizes[0])))
    if not len(table):
        raise DataError("the data have no rows", "Pass the covariates of those to simulate.")
    if n is None or n == len(table):
        return table
    return Table(
        table.frame.iloc[np.random.default_rng(seed).integers(len(table), size=n)].reset_index(drop=True), table.missing
    )


@dataclass(frozen=True)
class Invariance:
    """`table` has a row for each model, tested against the one named in `against`; `fits` has each by name."""

    table: pd.DataFrame
    fits: dict[str, Fit]

    def to_dict(self) -> dict[str, Any]:
        return {"models": json_ready(self.table)}

    def __str__(self) -> str:
        table = self.table.dropna(axis=1, how="all")
        scaled = "chisq_scaled" in table
        fit = [
            "name",
            "n_parameters",
            "loglik",
            "aic",
            "bic",
            "chisq_scaled" if scaled else "chisq",
            "df",
            "cfi",
            "rmsea",
        ]
        tests = ["name", "against", "chisq_diff", "df_diff", "p", "cfi_diff", "rmsea_diff"]
        parts = [
            frame_text(rows[[name for name in names if name in table]])
            for rows, names in ((table, fit), (table[1:], tests))
        ]
        freed = [f"Freed in {name}: {', '.join(names)}" for name, names in zip(table["name"], table["freed"]) if names]
        notes = [f"{name}: {note}" for name, note in zip(table["name"], table["note"]) if note]
        robust = ["The differences in chi-square are scaled (Satorra-Bentler)."] * self.fits[
            "configural"
        ].model.options.robust
        return "\n\n".join([*parts, "\n".join([*freed, *notes, *robust])]).rstrip()

    __repr__ = __str__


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
    if not 0 < alpha < 1:
        raise OptionError(f"alpha cannot be {alpha}", "Give a proportion, such as 0.05.")
    terms = [
        part.strip() for text in ([by] if isinstance(by, str) else by or []) for part in re.split(r",(?![^(]*\))", text)
    ]
    tree, declared = read(model, options)
    with located(tree.source):
        table = load_table(data, declared.options)
    if len(terms) == 1 and terms[0] in table.position and declared.options.group in (None, terms[0]):
        column = table.column(terms[0])
        if (
            declared.options.group
            or column.categorical
            or not column.numeric
            or terms[0] in declared.options.categorical
            or len(column.levels or ()) == 2
        ):
            options, terms = options | {"group": terms[0]}, []
    if not terms and not (options.get("group") or declared.options.group):
        raise ModelError("invariance needs groups or covariates", "Add `@group`, or name them with `by`.")
    base = bind(tree, table, read(tree, options)[1])[0]
    fits: dict[int, Fit] = {}

    def refit(text: str, changes: Mapping[str, Any]) -> Fitted:
        extended = parse(tree.source.text + text)
        named = Tree(extended.statements, extended.comments, Source(extended.source.text, tree.source.path))
        result = quiet_fit(named, table, {**options, **changes})
        fits[id(result._fitted)] = result
        return result._fitted

    with computing():
        steps = Sequencer(base, [quote(term) if term in table.position else f"({term})" for term in terms], refit).run(
            search, alpha
        )
    named = {step.name: warned(fits[id(step.fitted)]) for step in steps}
    frame = pd.DataFrame([_record(step, named) for step in steps], index=list(named))
    return Invariance(frame.astype({"df": "Int64", "df_diff": "Int64"}), named)


def _record(step: Step, fits: Mapping[str, Fit]) -> dict[str, Any]:
    fit, test = fits[step.name], step.test
    before = fits[step.against].indices if step.against else {}
    return {
        "name": step.name,
        "n_parameters": fit.n_parameters,
        "loglik": fit.loglik,
        **{
            name: fit.indices.get(name, np.nan)
            for name in ("aic", "bic", "chisq", "chisq_scaled", "df", "cfi", "rmsea")
        },
        "against": step.against,
        "chisq_diff": test.chisq if test else np.nan,
        "df_diff": test.df if test else np.nan,
        "p": test.p if test else np.nan,
        **{f"{name}_diff": fit.indices.get(name, np.nan) - before.get(name, np.nan) for name in ("cfi", "rmsea")},
        "freed": [slot.parameter_name() for slot in step.freed],
        "note": test.note if test else "",
    }
