"""Scores from a fit, a saved fit or a model, and loading."""

import os
from typing import Any

import pandas as pd

from mnlfa_lang.analysis.scoring.fixed import fixed_scores
from mnlfa_lang.api.fitting import quiet_fit, warned
from mnlfa_lang.errors import OptionError
from mnlfa_lang.ir.reading import ModelText
from mnlfa_lang.results.fit import Fit
from mnlfa_lang.results.saved import decode


def load(path: str | os.PathLike[str]) -> Fit:
    """A fit that `save` wrote. It has no data, but summarises, plots, scores and classifies."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"a file's path cannot be a {type(path).__name__}", "Pass text or a Path.")
    return warned(Fit(decode(path)))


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
