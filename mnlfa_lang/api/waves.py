"""What `over` means to `invariance`, `dif` and `search`."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from mnlfa_lang.analysis.dif.candidates import Candidates
from mnlfa_lang.analysis.dif.models.statements import statements
from mnlfa_lang.analysis.dif.waves.copies import over_time
from mnlfa_lang.analysis.dif.waves.drift import Drift
from mnlfa_lang.analysis.invariance.measurement import MeasurementModel
from mnlfa_lang.analysis.invariance.text import step_text
from mnlfa_lang.analysis.invariance.waves import Constructs, RepeatedMeasurement, match_items, residual_covariances
from mnlfa_lang.api.examined import Examined, Final
from mnlfa_lang.data.binding import bind
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import OptionError, Source, located
from mnlfa_lang.ir.arguments import split_commas
from mnlfa_lang.ir.equality import partial_coefficients
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.options import Declared
from mnlfa_lang.ir.reading import ModelText, extended, read
from mnlfa_lang.ir.validation import refuse_nesting
from mnlfa_lang.ir.writing import rewritten
from mnlfa_lang.syntax.formatter import format_model
from mnlfa_lang.syntax.tree import Tree


def read_constructs(over: Any) -> list[list[str]]:
    """One list of names is one construct. Otherwise each entry is."""
    if over is None:
        return []
    entries = list(over) if isinstance(over, list | tuple) else [over]
    single = all(isinstance(entry, str) and len(split_commas(entry, "over")) == 1 for entry in entries)
    constructs = [
        [name.strip("`") for name in split_commas(each, "over")] for each in ([entries] if single else entries)
    ]
    if any(len(waves) < 2 for waves in constructs):
        remedy = 'Name its factor at each time, as in over=["f1", "f2"] or --over f1,f2.'
        raise OptionError("a construct in `over` needs two or more factors", remedy)
    return constructs


def with_covariances(
    model: Model, table: Table, keywords: Mapping[str, Any], constructs: Constructs, time_alone: bool
) -> tuple[RepeatedMeasurement, Declared]:
    """The model in which each item's residuals covary over time."""
    with located(model.source):
        refuse_nesting(model, "`over`", "Use `@cluster`, or put the data in long form and make time a covariate.")
        covarying = extended(model.source, residual_covariances(match_items(MeasurementModel(model), constructs)))
    declared = read(covarying, keywords)[1]
    with located(covarying.source):
        return RepeatedMeasurement(bind(covarying, table, declared)[0], constructs, time_alone), declared


def examine(
    model: ModelText, data: Any, by: str | Sequence[str] | None, over: Any, options: Mapping[str, Any]
) -> Examined:
    constructs = read_constructs(over)
    return ExaminedOverTime(model, data, by, constructs, options) if constructs else Examined(model, data, by, options)


class ExaminedOverTime(Examined):
    """Its model is the scalar step of `invariance`, in which the copies share their loadings and intercepts."""

    needs_covariates = False

    def __init__(
        self,
        model: ModelText,
        data: Any,
        by: str | Sequence[str] | None,
        constructs: Constructs,
        options: Mapping[str, Any],
    ) -> None:
        tree, declared = read(model, options)
        if group := declared.options.group:
            cause = "`dif` and `search` take `over` or `@group`, but not both"
            raise OptionError(cause, f"Remove `@group`, and add {group} to `by`.")
        keywords = {**options, "equal": (), "partial": ()}
        own, table = bind(tree, data, read(tree, keywords)[1])
        measurement, self._directives = with_covariances(own, table, keywords, constructs, time_alone=True)
        with located(tree.source):
            names = {each: row.name for each, row in measurement.rows.items()}
            partial = partial_coefficients(declared.words("partial"), names, measurement.items)
        shared = {each for each in measurement.repeated if measurement.levels[each] != "strict"}
        self._exempt = [each for each in measurement.with_following(partial) if each in shared]
        self._invariant = measurement.step(("metric", "scalar"), self._exempt)
        self._labels = {label for row in own.parameters for label in row.labels}
        self._constructs, self._matched = constructs, measurement.matched
        super().__init__(self._text(self._invariant), table, by, {})
        self.note_inputs(tree, declared, data)
        if latent := [term.text for term in self.terms if term.latent]:
            raise OptionError(f"with `over`, DIF cannot be by the factor {latent[0]}", "Name observed covariates.")
        taken = {*self.model.variables, *(each.name for each in self.model.covariates)}
        taken |= {name for term in self.terms for name in term.covariates}
        self._time = next(name for count in itertools.count() if (name := "time" + "_" * count) not in taken)

    def _text(self, model: Model) -> Tree:
        return read(format_model(step_text(model, self._directives)), {})[0]

    @property
    def settings(self) -> dict[str, Any]:
        by = [*(term.text for term in self.terms), self._time]
        return {"by": by, "over": [list(each) for each in self._constructs], "matched": list(map(list, self._matched))}

    def extend(self, text: str, table: Table | None = None, **options: Any) -> tuple[Model, Sample]:
        """Without the labels that only tie the copies, as labelled DIF would not be tested."""
        model, sample = super().extend(text, table, **options)
        rows = (replace(row, labels=tuple(filter(self._labels.__contains__, row.labels))) for row in model.parameters)
        return replace(model, parameters=tuple(rows)), sample

    def candidates(self, variances: bool, correlations: bool = False, every_level: bool = False) -> Candidates:
        copies = {names[0]: tuple(names) for names in (*self._constructs, *self._matched)}
        apart = super().candidates(variances, correlations, every_level)
        return over_time(apart, copies, self._time, self._exempt, every_level)

    def final(self, candidates: Candidates, free: Collection[str]) -> Final:
        drift = Drift(self._invariant, candidates, free)
        tree, declared = read(self._text(drift.model), {})
        text = rewritten(tree, declared, statements(candidates, free))
        return Final(text, extended(Source(text, self.inputs[1]), ""), drift.names)
