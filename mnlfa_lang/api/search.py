"""The search for a model with the DIF that the data support."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, moderated_candidates
from mnlfa_lang.analysis.dif.regularised import regularise
from mnlfa_lang.analysis.dif.stepwise import Decision, Stepwise
from mnlfa_lang.api.by import Examined, WithModel, check_choice, check_proportion
from mnlfa_lang.api.fitting import quiet_fit, warned
from mnlfa_lang.api.front import ModelText, extended
from mnlfa_lang.api.result import Fit
from mnlfa_lang.compiler.runtime import computing
from mnlfa_lang.errors import Diagnosis, FitWarning, OptionError, located
from mnlfa_lang.estimation.penalty import Penalty
from mnlfa_lang.progress import progress
from mnlfa_lang.report.dif import search_text
from mnlfa_lang.report.export import json_ready

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STRATEGIES = ("sequential", "simultaneous")
PENALTIES = ("lasso", "mcp", "group")
MAX_PATH_STEPS = 10_000
CAVEAT = "The data chose this model, so its standard errors and p-values overstate the evidence for what was kept."


@dataclass(frozen=True, repr=False)
class Search(WithModel):
    """`fit` is the final model's and `model` its text. `dif` names its DIF effects, and `anchors` the items without.

    `log` has each decision. With a penalty, `path` has the BIC at each strength and `path_effects` the effects.
    """

    fit: Fit
    dif: tuple[str, ...]
    anchors: tuple[str, ...]
    log: pd.DataFrame
    notes: tuple[str, ...]
    path: pd.DataFrame | None
    path_effects: pd.DataFrame | None
    diagnoses: tuple[Diagnosis, ...]

    @property
    def trustworthy(self) -> bool:
        return not any(diagnosis.untrustworthy for diagnosis in self.diagnoses)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"Decisions": self.log, "DIF": self.fit.parameters.filter(items=self.dif, axis=0)}

    def plot(self) -> "Figure":
        """The penalty path, with the BIC."""
        if self.path is None or self.path_effects is None or self.path.empty:
            raise OptionError("there is no path to plot", "Search with a penalty, or plot the search's `fit`.")
        from mnlfa_lang.report.plots.dif import plot_path

        return plot_path(self.path, self.path_effects)

    def to_dict(self) -> dict[str, Any]:
        parts = {
            name: getattr(self, name) for name in ("model", "dif", "anchors", "log", "notes", "path", "trustworthy")
        }
        return json_ready(parts | {"diagnoses": [each.record() for each in self.diagnoses]}) | {
            "fit": self.fit.to_dict()
        }

    def __str__(self) -> str:
        return search_text(self.log, self.model, self.anchors, self.fit.summary(), self.notes)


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
