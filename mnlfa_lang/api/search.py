"""The search for a model with the DIF that the data support."""

import warnings
from collections.abc import Sequence
from typing import Any, cast

import pandas as pd

from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, moderated_candidates
from mnlfa_lang.analysis.dif.regularised import regularise
from mnlfa_lang.analysis.dif.stepwise import Decision, Stepwise
from mnlfa_lang.api.examined import Examined
from mnlfa_lang.api.fitting import quiet_fit, warned
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.errors import FitWarning, OptionError, located
from mnlfa_lang.estimation.optimizers.penalty import Penalty
from mnlfa_lang.ir.arguments import check_choice, check_proportion
from mnlfa_lang.ir.reading import ModelText, extended
from mnlfa_lang.progress import progress
from mnlfa_lang.results.search import Search

STRATEGIES = ("sequential", "simultaneous")
PENALTIES = ("lasso", "mcp", "group")
MAX_PATH_STEPS = 10_000
CAVEAT = "The data chose this model, so its standard errors and p-values overstate the evidence for what was kept."


def search(
    model: ModelText,
    data: Any = None,
    by: str | Sequence[str] | None = None,
    strategy: str | None = None,
    penalty: str | None = None,
    alpha: float = 0.05,
    steps: int = 100,
    **options: Any,
) -> Search:
    """Find the impact and DIF of the terms in `by` (by default the model's covariates), and fit the result.

    `strategy` is "sequential" (the default) or "simultaneous", with tests at `alpha`. A `penalty` of "lasso", "mcp"
    or "group" takes its place, with a path of `steps` strengths. What the model already has is always kept.
    """
    if strategy is not None and penalty is not None:
        raise OptionError("a search has a strategy or a penalty, not both", "Leave one out.")
    check_choice("strategy", "sequential" if strategy is None else strategy, STRATEGIES)
    check_choice("penalty", "lasso" if penalty is None else penalty, PENALTIES)
    check_proportion("alpha", alpha, 0.05)
    if not (isinstance(steps, int) and 2 <= steps <= MAX_PATH_STEPS):
        raise OptionError(f"a path cannot have {steps} steps", f"Use 2 to {MAX_PATH_STEPS:,}.")
    examined = Examined(model, data, by, options)
    if any(term.latent for term in examined.terms):
        raise OptionError("a search needs observed covariates", "For DIF by a factor, use `dif` with the method lms.")

    with located(examined.tree.source), computing(), progress("Searching") as advance:
        candidates = moderated_candidates(
            examined.model, examined.terms, examined.extend, True, correlations=not penalty, every_level=bool(penalty)
        )
        if penalty:
            free, path, effects, log, diagnoses = regularise(candidates, cast(Penalty, penalty), steps, advance)
        else:
            stepwise = Stepwise(strategy == "simultaneous", alpha, advance)
            free, path, effects = stepwise.run(candidates), None, None
            log, diagnoses = stepwise.log, stepwise.diagnoses
        sections = candidates.statements(free)
        statements = "\n".join(line for lines in sections.values() for line in lines)
        fit = quiet_fit(extended(examined.tree.source, statements), examined.table, options, examined.data_path)

    with_dif = candidates.with_dif(free)
    diagnoses += candidates.undecidable(candidates.with_dif(free - candidates.declared))
    for diagnosis in diagnoses:
        warnings.warn(diagnosis.render(), FitWarning, stacklevel=2)
    return Search(
        fit=warned(fit),
        dif=tuple(name for name in candidates.names(DIF_ROLES) if name in free),
        anchors=tuple(item for item in candidates.items if item not in with_dif),
        log=pd.DataFrame(log, columns=list(Decision._fields)).astype({"df": "Int64"}),
        notes=(*(f"{each.kind.capitalize()}: {each.cause}." for each in diagnoses), CAVEAT),
        path=path,
        path_effects=effects,
        diagnoses=(*diagnoses, *fit.diagnoses),
        **examined.written(sections),
    )
