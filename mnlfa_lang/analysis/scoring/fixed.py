"""Scores from a model whose values are all written in it, such as an item bank."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.data_summaries import Spread
from mnlfa_lang.analysis.population import describe_population
from mnlfa_lang.analysis.record import Integration
from mnlfa_lang.analysis.scoring.item_bank import as_short_test, linked_variables
from mnlfa_lang.analysis.scoring.likely_covariates import MIN_CELL, CovariatePrior
from mnlfa_lang.analysis.scoring.score_table import check_method, score_table
from mnlfa_lang.analysis.simulation import given_vector
from mnlfa_lang.compiler.implied import implied_moments, slot_values
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.data.binding import check_rows, load_table
from mnlfa_lang.data.covariates import Covariates
from mnlfa_lang.data.sample import Sample, read_covariates, unusable_rows
from mnlfa_lang.data.table import Table
from mnlfa_lang.engine.factory import likelihood_of
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.quadrature.accuracy import for_any_rows, refine
from mnlfa_lang.engine.quadrature.plans import with_first_nodes
from mnlfa_lang.errors import ModelError, OptionError, listing, located
from mnlfa_lang.ir.lowering.items import MAX_VARIABLES
from mnlfa_lang.ir.lowering.lower import lower_tree
from mnlfa_lang.ir.lowering.scope import summands
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.reading import ModelText, read
from mnlfa_lang.syntax.limits import item_bank_limits
from mnlfa_lang.syntax.tree import Name, Range, Tree

ROWS_FOR_NODES, ROWS_FOR_SPREADS = 1000, 50
ITEMS_AT_ONCE = 50  # in one matrix of implied covariances


@item_bank_limits()
def fixed_scores(
    model: ModelText,
    data: Any,
    method: str,
    draws: int | None,
    seed: int | None,
    draw_parameters: bool,
    options: Mapping[str, Any],
) -> pd.DataFrame | None:
    """None if the model has a free parameter."""
    check_method(method, draws, seed, draw_parameters)
    tree, declared = read(model, options)
    if _leaves_a_loading_free(tree):
        return None
    with located(tree.source):
        table = load_table(data, declared.options)
        # Rows that a fit would drop are scored or noted, so there may be no others.
        lowered = lower_tree(tree, table.schema(), declared)
        if lowered.n_free and len(lowered.items) > MAX_VARIABLES:
            free = [row for row in lowered.parameters if row.free is not None]
            cause = f"a model of over {MAX_VARIABLES:,} items cannot be fitted, and this one leaves parameters free"
            raise ModelError(cause, f"To score with it, fix {listing(row.name for row in free)}.", free[0].span)
        if lowered.n_free:
            return None
        if draw_parameters:
            raise OptionError("a model with fixed values has no errors to draw from", "Score with the saved fit.")
        # What a term learns from the data is written out as further arguments.
        learned = [term.name for term in lowered.terms if term.written.count(",") > term.name.count(",")]
        learned += [text for text, written in zip(declared.options.define, table.definitions) if text != written]
        if learned:
            cause = f"{learned[0]} would be learned from the rows being scored, not from those behind the values"
            raise ModelError(
                cause, "Write it out, as in center(age, 15), scale(age, 15, 1.7) or with a spline's knots."
            )
        unusable = np.any([np.zeros(len(table), bool), *unusable_rows(lowered, table).values()], axis=0)
        if not unusable.all():
            check_rows(lowered, tree, declared, table.subset(~unusable) if unusable.any() else table)
        vector = given_vector(Parameters(lowered), {})
        arguments = (table, lowered.options.id, method, draws, seed)
        spreads = _implied_spreads(lowered, vector, table)
        return score_table(lowered, vector, partial(_fine_enough, vector), spreads, _from_other_rows, *arguments)


def _from_other_rows(covariates: Covariates) -> CovariatePrior | None:
    """A model's text says nothing of its covariates' distribution, so the rows being scored do, if enough have them."""
    if (count := int(covariates.complete.sum())) < MIN_CELL:
        return None
    return CovariatePrior(describe_population(covariates.take(covariates.complete), np.ones(count)), count)


def _implied_spreads(model: Model, vector: np.ndarray, table: Table) -> dict[str, Spread]:
    """Of the continuous items, in place of a fitted range, so that a code such as -999 is not scored."""
    covariates = read_covariates(model, table)
    complete = np.flatnonzero(covariates.complete)
    normal = [item.name for item in model.items if item.normal]
    if not (normal and len(complete)) or any(slot.kind == "product" for slot in model.slots):
        return {}
    some_rows, linked = covariates.take(complete[:: 1 + len(complete) // ROWS_FOR_SPREADS]), linked_variables(model)
    core = [*model.factors, *(name for name in normal if name in linked)]
    spreads: dict[str, Spread] = {}
    with np.errstate(all="ignore"):
        values = slot_values(Parameters(model), some_rows, vector[:, None])
        for start in range(0, len(normal), ITEMS_AT_ONCE):
            items = normal[start : start + ITEMS_AT_ONCE]
            names = list(dict.fromkeys([*items, *core]))
            means, covariance, _ = (each[:, 0] for each in implied_moments(values, names))
            sds = np.sqrt(np.einsum("rii->ri", covariance).mean(axis=0) + means.var(axis=0))
            spreads |= {name: Spread.around(mean, sd) for name, mean, sd in zip(items, means.mean(axis=0), sds)}
    return spreads


def _fine_enough(vector: np.ndarray, model: Model, sample: Sample) -> Likelihood:
    """With the nodes that a fit would choose, judged on some of the rows that the model can describe."""
    model, sample = (model, sample) if model.nesting else as_short_test(model, sample)
    trial = with_first_nodes(likelihood_of(model, sample.thinned(ROWS_FOR_NODES))).with_plan(shared=None)
    if not trial.structure.closed_form and (possible := np.isfinite(trial.by_row(vector, trial.persons))).any():
        trial = refine(
            with_first_nodes(likelihood_of(model, trial.sample.take(possible))).with_plan(shared=None), vector
        ).likelihood
    return Integration.of(for_any_rows(trial, vector)).likelihood(model, sample)


def _leaves_a_loading_free(tree: Tree) -> bool:
    """Most models show it in their text, before data that are only to be scored are held to a fit's standards."""
    later = (term for each in tree.relations if each.operator == "=~" for term in summands(each.right)[1:])
    return any(isinstance(term, Name | Range) for term in later)
