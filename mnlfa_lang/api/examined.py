"""A model, its data and the terms that it is examined by."""

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.dif.candidates import Candidates
from mnlfa_lang.analysis.dif.models.moderated import moderated_candidates
from mnlfa_lang.analysis.dif.models.statements import statements
from mnlfa_lang.analysis.dif.moderators import read_moderators, straight_in
from mnlfa_lang.analysis.imputations.record import imputed_samples
from mnlfa_lang.data.binding import bind
from mnlfa_lang.data.imputations import Stack
from mnlfa_lang.data.sample import Sample, make_sample, unusable_rows, usable
from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import DataError, OptionError, located, suggest
from mnlfa_lang.ir.arguments import split_commas
from mnlfa_lang.ir.expression import Expr, leaves
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.options import Declared
from mnlfa_lang.ir.reading import ModelText, extended, read
from mnlfa_lang.ir.writing import rewritten
from mnlfa_lang.syntax.formatter import quote
from mnlfa_lang.syntax.tree import Tree


class Final(NamedTuple):
    """The model that an analysis ends with, to keep and to fit. `names` has the effects that it renames."""

    text: str
    tree: Tree
    names: Mapping[str, str]


def check_by(texts: Sequence[str], known: Collection[str]) -> None:
    for text in texts:
        if text.isidentifier() and text not in known:
            raise OptionError(f"`by` names {text}, which is not a column", suggest(text, known, "columns"))


def as_in_model(model: Model, name: str, linear: bool) -> str:
    """A column as the model's one term in it. If it has to stay `linear`, that is at most centred or scaled."""
    terms = [term for term in model.terms if [*leaves(term.expression)] == [Expr("data", name=name)]]
    straight = [term for term in terms if straight_in(term.expression)]
    chosen = straight if linear or straight else [term for term in terms if term.name.endswith(")")]
    return chosen[0].name if len(chosen) == 1 else quote(name)


class Examined:
    needs_covariates = True

    def __init__(self, model: ModelText, data: Any, by: str | Sequence[str] | None, options: Mapping[str, Any]) -> None:
        self.options, self.imputation = dict(options), 0
        self._imputed: dict[str, tuple[Model, list[Sample]]] = {}
        self.tree, self.declared = read(model, options)
        self.model, self.table = bind(self.tree, data, self.declared)
        self.note_inputs(self.tree, self.declared, data)
        if self.table.frequencies is not None:
            raise DataError(
                "testing items for DIF needs raw data, not summary statistics", "Use `invariance` for groups or times."
            )
        texts = split_commas(by, "by") or [each.name for each in self.model.covariates]
        group, known = self.model.options.group, [*self.table.position, *self.model.factors]
        if group and (group in texts or not texts):
            remedy = f"Remove `@group` and `@equal` and pass {group} as `by`, or use `invariance`."
            raise OptionError(f"DIF cannot be by the model's group, {group}", remedy)
        if not texts and self.needs_covariates:
            raise OptionError("DIF needs covariates", 'Name them, as in by=["male", "age"] or --by male,age.')
        check_by(texts, known)
        texts = [as_in_model(self.model, text, bool(by)) if text in known else text for text in texts]
        self.terms = read_moderators(texts, self.model, self.tree, self.table.schema(), self.declared)
        # A level that loses all its rows is not in the models.
        reasons = unusable_rows(self.model, self.table)
        names = (name for term in self.terms if not term.latent for name in term.covariates)
        if self.model.options.missing_covariates == "drop":
            reasons |= {f"missing {name}": rows for name in names if (rows := self.table.absent(name)).any()}
        if reasons:
            used = self.table.subset(usable(reasons, self.table)).schema()
            self.terms = read_moderators(texts, self.model, self.tree, used, self.declared)

    def note_inputs(self, tree: Tree, declared: Declared, data: Any) -> None:
        """The files of the data and the model."""
        data_path = declared.options.data if data is None else data if isinstance(data, str | os.PathLike) else None
        self.inputs = (data_path, tree.source.path)

    @property
    def settings(self) -> dict[str, Any]:
        return {"by": [term.text for term in self.terms]}

    def with_levels(self, data: Any) -> "Examined":
        """With a two-valued term as categorical, unless it is a dummy code already."""
        names = [name for term in self.terms if not term.latent for name in term.covariates]
        numeric = [name for name in names if [*self.terms[0].columns] == [quote(name)]]
        values = [set(np.unique(self.table.numbers(name)[~self.table.absent(name)])) for name in numeric]
        if not (len(self.terms) == len(numeric) == 1 and len(values[0]) == 2 and values[0] != {0, 1}):
            return self
        categorical = [*self.declared.words("categorical"), *numeric]
        return Examined(self.tree, data, names, self.options | {"categorical": categorical})

    def extend(self, text: str, table: Table | None = None, **options: Any) -> tuple[Model, Sample]:
        tree, declared = read(extended(self.tree.source, text), self.options | options)
        if not isinstance(self.table, Stack):
            model, table = bind(tree, table or self.table, declared)
            with located(tree.source):
                return model, make_sample(model, table)
        if text not in self._imputed:
            model = bind(tree, self.table, declared)[0]
            with located(tree.source):
                self._imputed[text] = model, imputed_samples(model, self.table)
        model, samples = self._imputed[text]
        return model, samples[self.imputation]

    def each_imputation(self) -> list["Examined"]:
        """With one model for all, and each with its own sample. Data without imputations count as one."""
        copies = [copy.copy(self) for _ in self.table.parts] if isinstance(self.table, Stack) else [self]
        for at, each in enumerate(copies):
            each.imputation = at
        return copies

    def extend_with(self, rows: np.ndarray, text: str, columns: Mapping[str, np.ndarray]) -> tuple[Model, Sample]:
        """On some of the rows, with further continuous columns."""
        frame = self.table.frame.iloc[rows]
        frame = pd.concat([frame, pd.DataFrame(columns, index=frame.index)], axis=1)
        table = Table(frame, self.table.missing, labels=self.table.labels)
        return self.extend(text, table, continuous=[*self.declared.words("continuous"), *columns])

    def candidates(self, variances: bool, correlations: bool = False, every_level: bool = False) -> Candidates:
        return moderated_candidates(self.model, self.terms, self.extend, variances, correlations, every_level)

    def final(self, candidates: Candidates, free: Collection[str]) -> Final:
        sections = statements(candidates, free)
        added = "\n".join(line for lines in sections.values() for line in lines)
        return Final(rewritten(self.tree, self.declared, sections), extended(self.tree.source, added), {})
