"""Scores from a fit, a saved fit or a model, and loading."""

import os
from typing import Any

import pandas as pd

from mnlfa_lang.analysis.simulation import given_vector
from mnlfa_lang.api.fitting import quiet_fit, warned
from mnlfa_lang.api.front import ModelText, read
from mnlfa_lang.api.record import decode
from mnlfa_lang.api.result import Fit
from mnlfa_lang.api.scoring import check_method, score_table
from mnlfa_lang.compiler.accuracy import with_first_nodes
from mnlfa_lang.compiler.likelihood import Likelihood
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.data.binding import bind
from mnlfa_lang.errors import OptionError, located
from mnlfa_lang.ir.scope import summands
from mnlfa_lang.syntax.tree import Name, Range, Tree


def load(path: str | os.PathLike[str]) -> Fit:
    """A fit that `save` wrote. It has no data, but summarises, plots, scores and classifies."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"a file's path cannot be a {type(path).__name__}", "Pass text or a Path.")
    return warned(Fit(*decode(path), inputs=(path,)))


def score(
    model: ModelText | Fit,
    data: Any = None,
    method: str = "eap",
    draws: int | None = None,
    seed: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """`Fit.scores`, from a model. One with no free parameter scores as it stands, and any other is fitted first."""
    if isinstance(model, Fit):
        return model.scores(data, method, draws, seed, **options)
    options |= {"seed": seed}
    if (found := fixed_scores(model, data, method, draws, seed, options)) is not None:
        return found
    return warned(quiet_fit(model, data, options)).scores(None, method, draws, seed)


def fixed_scores(
    model: ModelText, data: Any, method: str, draws: int | None, seed: int | None, options: dict[str, Any]
) -> pd.DataFrame | None:
    """None if the model has a free parameter."""
    check_method(method, draws, seed)
    tree, declared = read(model, options)
    if _leaves_a_loading_free(tree):
        return None
    lowered, table = bind(tree, data, declared)
    if lowered.n_free:
        return None
    with located(tree.source):
        vector = given_vector(Parameters(lowered), {})
        arguments = (table, lowered.options.id, method, draws, seed)
        return score_table(lowered, vector, lambda *parts: with_first_nodes(Likelihood(*parts)), {}, *arguments)


def _leaves_a_loading_free(tree: Tree) -> bool:
    """Most models show it in their text, before data that are only to be scored are held to a fit's standards."""
    later = (term for each in tree.relations if each.operator == "=~" for term in summands(each.right)[1:])
    return any(isinstance(term, Name | Range) for term in later)
