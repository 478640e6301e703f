"""The one table of options, behind directives, Python keywords and command-line flags."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from mnlfa_lang.errors import OptionError, Span, listing, suggest
from mnlfa_lang.families import FAMILIES, RESERVED_NAMES
from mnlfa_lang.ir.schema import level_text
from mnlfa_lang.syntax.parser import split_words
from mnlfa_lang.syntax.tree import Name, Tree, Word, walk

EQUALITIES = ("loadings", "intercepts", "thresholds", "residuals", "residual.covariances", "means", "lv.variances",
              "lv.covariances", "regressions")  # fmt: skip

FROM_LAVAAN = {
    "ordered": "Name the items in `@ordinal`.",
    "estimator": "`@se robust` gives lavaan's MLR.",
    "dp": "Write a line such as `@prior loadings normal(1, 0.3)` for each class.",
    "meanstructure": "Leave it out: there is always a mean structure.",
}
READING_OPTIONS = ("names", "missing", "sheet", "id")  # those that can differ between a fit's data and new data
DESIGN_OPTIONS = ("se", "cluster", "strata", "weights", "replicate_weights")
# As well as the item families:
WITH_RANGES = ("auxiliary", "names", "complete", "categorical", "same_scale", "same_thresholds", "replicate_weights")
SAMPLER_OPTIONS = ("chains", "warmup", "samples", "acceptance")
MISSING_METHODS = ("listwise", "pairwise", "fiml", "ml", "ml.x", "direct")


class Option(NamedTuple):
    """`kind` is flag, word, count, words, texts (never split), columns (one or a tuple) or keyed (a column first)."""

    kind: str
    help: str
    choices: tuple[str, ...] = ()
    most: int = 0
    least: int = 1


def _option(default: Any, *spec: Any, **limits: Any) -> Any:
    return field(default=default, metadata={"option": Option(*spec, **limits)})


@dataclass(frozen=True)
class Options:
    data: str | None = _option(None, "word", "the data file")
    sheet: str | None = _option(None, "word", "the sheet or data frame, in a file that has several")
    names: tuple[str, ...] = _option((), "words", "column names, for a file without a header")
    missing: tuple[str, ...] = _option((), "words", "codes for a missing value")
    file_list: bool = _option(False, "flag", "the data file lists the files of the imputations")
    layout: str | None = _option(None, "word", "a Fortran format or `free`, for a file of numbers")
    subset: str | None = _option(None, "word", "a condition that the rows to use must meet")
    define: tuple[str, ...] = _option((), "texts", "a new column, as in `old = age >= 65`")
    complete: tuple[str, ...] = _option((), "words", "columns that a row must have, or be left out")
    labels: tuple[tuple[str, ...], ...] = _option((), "keyed", "a column, then its codes' names, as in 1=male")
    missing_covariates: str = _option("drop", "word", "what to do with rows that lack a covariate", ("drop", "model"))
    auxiliary: tuple[str, ...] = _option((), "words", "columns outside the model that inform its missing covariates")
    levels: tuple[tuple[str, ...], ...] = _option((), "keyed", "a column, then its categories in order")
    same_scale: tuple[str, ...] = _option((), "words", "items that every group answered on one response scale")
    same_thresholds: tuple[str, ...] = _option((), "words", "items whose thresholds are equal, one by one")
    categorical: tuple[str, ...] = _option((), "words", "covariates whose numbers are levels")
    reference: tuple[tuple[str, ...], ...] = _option((), "keyed", "a covariate or the group, then its reference level")
    link: str = _option("logit", "word", "the link of binary and ordinal items", ("logit", "probit"))
    correlations: str = _option("pairwise", "word", "how correlations are moderated", ("pairwise", "positive"))
    group: str | None = _option(None, "word", "the column that defines groups")
    equal: tuple[str, ...] = _option((), "words", "what is equal across groups", EQUALITIES)
    partial: tuple[str, ...] = _option((), "words", "parameters exempt from `equal`")
    std_lv: bool = _option(False, "flag", "scale each factor by its variance, not its first loading")
    se: str | None = _option(None, "word", "the kind of standard errors", ("standard", "robust"))
    cluster: str | tuple[str, ...] | None = _option(None, "columns", "the column, or columns, that name the clusters")
    strata: str | tuple[str, ...] | None = _option(None, "columns", "the column, or columns, that name the strata")
    weights: str | None = _option(None, "word", "the column of sampling weights")
    replicate_weights: tuple[str, ...] = _option((), "words", "their columns, then method=, rho=, scale= or df=")
    imputation: str | None = _option(None, "word", "the column that numbers stacked imputations")
    plausible_values: tuple[tuple[str, ...], ...] = _option((), "keyed", "a new name, then the columns of its draws")
    id: str | None = _option(None, "word", "the column that names rows in output")
    one_row_per: str | tuple[str, ...] | None = _option(
        None, "columns", "what names the persons, to fit one random row of each"
    )
    seed: int | None = _option(None, "count", "the seed of that draw and of any other", least=0, most=2**63)
    optimizer: str = _option("newton", "word", "the optimiser", ("newton", "lbfgs"))
    max_iterations: int | None = _option(None, "count", "the most steps that the optimiser takes", most=1_000_000)
    integration: str = _option("auto", "word", "how to integrate", ("auto", "aligned", "rotated", "qmc"))
    device: str | None = _option(None, "word", "where to compute, if not on the CPU", ("cpu", "gpu", "tpu"))
    nodes: int | None = _option(None, "count", "nodes a dimension (points, for qmc), if not chosen", most=65536)
    prior: tuple[tuple[str, ...], ...] = _option((), "keyed", "a class of parameters or a label, then its prior")
    estimator: str | None = _option(None, "word", "maximum likelihood, or sampling the posterior", ("ml", "bayes"))
    chains: int | None = _option(None, "count", "the sampler's number of chains, if not 4", least=2, most=100)
    warmup: int | None = _option(None, "count", "the draws of each chain's warm-up", least=50, most=100_000)
    samples: int | None = _option(None, "count", "the draws that each chain keeps", least=50, most=100_000)
    acceptance: int | None = _option(None, "count", "sample by NUTS, accepting this percentage", least=50, most=99)

    @property
    def sampled(self) -> bool:
        return self.estimator == "bayes"

    @property
    def robust(self) -> bool:
        return self.se == "robust" or bool(self.cluster or self.strata or self.weights or self.replicate_weights)

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        return _as_columns(self.cluster)

    @property
    def strata_columns(self) -> tuple[str, ...]:
        return _as_columns(self.strata)

    @property
    def person_columns(self) -> tuple[str, ...]:
        return _as_columns(self.one_row_per)


def _as_columns(names: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


FIELDS: dict[str, Option] = {entry.name: entry.metadata["option"] for entry in fields(Options)}
RESERVED_NAMES.update(FIELDS)


def option_table() -> dict[str, Option]:
    """The fields of Options, and one option for each item family."""
    return FIELDS | {name: Option("words", f"{name} items") for name in FAMILIES}


class Use(NamedTuple):
    name: str
    words: tuple[Word, ...]
    span: Span | None  # None for a keyword or a flag


@dataclass(frozen=True)
class Declared:
    """The options' values, and the uses behind them, which have the spans and name the item families."""

    options: Options
    uses: tuple[Use, ...]

    def words(self, name: str) -> list[Word]:
        return [word for use in self.uses if use.name == name for word in use.words]

    def span(self, name: str) -> Span | None:
        return next((word.span for word in self.words(name)), None)


def read_options(tree: Tree, keywords: Mapping[str, Any]) -> Declared:
    table = option_table()
    uses = [Use(directive.name, directive.words, directive.span) for directive in tree.directives]
    for name, span in [*((use.name, use.span) for use in uses), *((name, None) for name in keywords)]:
        if name not in table:
            remedy = FROM_LAVAAN.get(name) or suggest(name, table, "options")
            if (start := name.partition("=")[0]) in table:
                remedy = f"Write `@{start}`, a space and the value, without `=`."
            raise OptionError(f"there is no option {name}" if name else "no name follows `@`", remedy, span)

    def subject(use: Use) -> tuple[str, str]:
        return use.name, use.words[0].text if table[use.name].kind == "keyed" and use.words else ""

    given = [
        Use(name, words, None)
        for name, value in keywords.items()
        if value is not None
        for words in _keyword_words(name, table[name], value)
    ]
    overridden = set(map(subject, given))
    uses = [use for use in uses if subject(use) not in overridden] + given
    uses = [_with_whole_prior(use) if use.name == "prior" and len(use.words) > 2 else use for use in uses]
    values: dict[str, Any] = {}
    for use in uses:
        value = _value(use, table[use.name])
        if use.name == "data" and use.span and tree.source.path:
            value = os.fspath(Path(tree.source.path).parent / value)
        if isinstance(value, tuple) and table[use.name].kind != "columns":
            values[use.name] = values.get(use.name, ()) + value
        elif values.setdefault(use.name, value) != value:
            raise OptionError(f"{use.name} is set twice, to different values", "Keep one of them.", use.span)
    if _cluster_names_level_two(tree, uses):
        del values["cluster"]
    declared = Declared(Options(**{name: value for name, value in values.items() if name in FIELDS}), tuple(uses))
    _check_together(declared)
    return declared


def _cluster_names_level_two(tree: Tree, uses: list[Use]) -> bool:
    """As in lavaan, where it then asks for no robust errors. Beside random effects it can still name a coarser one."""
    columns = {word.text for use in uses if use.name == "cluster" for word in use.words}
    if not (columns and tree.level_blocks):
        return False
    units = {node.text for each in tree.random_effects for node in walk(each.unit) if isinstance(node, Name)}
    return not units or units == columns


def _with_whole_prior(use: Use) -> Use:
    """Commas and spaces have split `normal(1, 0.3)` into words."""
    subject, first, *rest = use.words
    text = first.text
    for word in rest:
        in_arguments = text.count("(") > text.count(")") and not (text.endswith("(") or word.text.startswith(")"))
        text += f", {word.text}" if in_arguments else f" {word.text}"
    span = first.span.to(rest[-1].span) if first.span and rest[-1].span else None
    return use._replace(words=(subject, Word(text, span, quoted=True)))


def _keyword_words(name: str, option: Option, value: Any) -> Iterator[tuple[Word, ...]]:
    def literal(entry: Any) -> Word:
        if isinstance(entry, str | os.PathLike):
            return Word(os.fspath(entry), quoted=name not in FAMILIES and name not in WITH_RANGES)
        return Word(level_text(entry))

    def several(entry: Any) -> tuple[Word, ...]:
        if isinstance(entry, str):
            return split_words(entry)
        parts = entry if isinstance(entry, Iterable) else [entry]
        return tuple(part if isinstance(part, Word) else literal(part) for part in parts)

    if isinstance(value, bool) and option.kind != "flag":
        raise OptionError(f"{name} cannot be {value}", f"Give it {option.help}.")
    if option.kind == "flag":
        yield (Word(str(value).lower()),)
    elif option.kind in ("word", "count") or (option.kind == "columns" and isinstance(value, str)):
        yield (literal(value),)
    elif option.kind == "texts":
        yield from ((literal(text),) for text in (value if isinstance(value, list | tuple) else [value]))
    elif not isinstance(value, Mapping):
        nested = isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple)
        yield from map(several, value if nested else [value])
    elif name in FAMILIES or name == "replicate_weights":  # censored={"y": {"lower": 0}}
        for item, limits in value.items():
            if not isinstance(limits, Mapping):
                example = {"lower": 0} if name in FAMILIES else {"method": "jk1"}
                raise OptionError(f"{name} cannot take {limits!r}", f"Write {name}={json.dumps({str(item): example})}.")
            yield (Word(item), *(Word(f"{side}={limit}") for side, limit in limits.items()))
    else:
        for key, entry in value.items():
            yield (Word(level_text(key)), *(several([entry]) if name == "reference" else several(entry)))


def _value(use: Use, option: Option) -> Any:
    texts = tuple(word.text for word in use.words)
    for word in use.words:
        if option.choices and word.text not in option.choices:
            remedy = f"It takes {listing(option.choices, 12)}. {FROM_LAVAAN.get(use.name, '')}".rstrip()
            raise OptionError(f"{word.text} is not a value of {use.name}", remedy, word.span)
    if option.kind == "flag":
        if [text.lower() for text in texts] not in ([], ["true"], ["false"]):
            raise OptionError(f"{use.name} is true or false", f"Write `@{use.name}` alone to turn it on.", use.span)
        return not texts or texts[0].lower() == "true"
    if option.kind == "words" and (texts or not use.span):
        return texts
    if option.kind == "texts" and len(texts) == 1:
        return texts
    if option.kind == "keyed" and len(texts) >= 2:
        return (texts,)
    if option.kind in ("word", "columns") and len(texts) == 1:
        return texts[0]
    if option.kind == "columns" and texts:
        return texts
    if (
        option.kind == "count"
        and re.fullmatch(r"\d{1,19}", " ".join(texts))
        and option.least <= int(texts[0]) <= option.most
    ):
        return int(texts[0])
    wanted = {
        "word": "one value, quoted if it has spaces",
        "texts": "one value, in quotes",
        "count": f"a whole number from {option.least} to {option.most:,}",
    }
    remedy = f"Give it {wanted[option.kind]}: {option.help}." if option.kind in wanted else f"Give it {option.help}."
    cause = f"{use.name} cannot take {' '.join(texts)}" if texts else f"{use.name} has no value"
    raise OptionError(cause, remedy, use.span)


def _check_together(declared: Declared) -> None:
    options = declared.options
    for word in declared.words("missing"):
        if word.text.lower() in MISSING_METHODS:
            remedy = "Missing responses are handled by full information. `@complete y1..y9` leaves such rows out."
            raise OptionError(f"missing takes codes such as -999, not the method {word.text}", remedy, word.span)
    if options.auxiliary and options.missing_covariates != "model":
        cause = "auxiliary columns serve only to model missing covariates"
        raise OptionError(cause, "Add `@missing_covariates model`, or remove them.", declared.span("auxiliary"))
    if options.se == "standard" and options.robust:
        remedy = "Remove `@se standard`, or the clusters and weights."
        raise OptionError("clusters and weights need robust standard errors", remedy, declared.span("se"))
    if options.replicate_weights and (options.strata or options.cluster):
        other = "strata" if options.strata else "cluster"
        cause = f"replicate weights stand for the strata and clusters, so `@{other}` would have no effect"
        raise OptionError(cause, "Keep one of the two.", declared.span(other))
    if options.sampled and options.robust:
        cause = "a posterior cannot allow for clusters, strata, weights or robust errors"
        remedy = "Remove them, or remove `@estimator bayes`: the posterior mode has sandwich errors."
        raise OptionError(cause, remedy, declared.span("estimator"))
    for name in (name for name in SAMPLER_OPTIONS if getattr(options, name) and not options.sampled):
        remedy = f"Add `@estimator bayes`, or remove `@{name}`."
        raise OptionError(f"{name} has no effect without sampling", remedy, declared.span(name))
