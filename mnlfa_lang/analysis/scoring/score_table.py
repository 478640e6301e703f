"""Rows of data to a table of scores, with a note on each row that needs one."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.data_summaries import Spread
from mnlfa_lang.analysis.imputations.scores import pooled_scores
from mnlfa_lang.analysis.scoring.averaged import AveragingScorer, RowScorer
from mnlfa_lang.analysis.scoring.likely_covariates import CovariatePrior
from mnlfa_lang.analysis.scoring.nested import scorer_for
from mnlfa_lang.analysis.scoring.over_draws import PosteriorScorer
from mnlfa_lang.analysis.scoring.without_prior import scores_without_prior
from mnlfa_lang.data.checks import MISSING_CODES
from mnlfa_lang.data.covariates import Covariates
from mnlfa_lang.data.imputations import Stack
from mnlfa_lang.data.sample import Sample, conditioned_on, read_responses
from mnlfa_lang.data.table import Table, as_pandas_counts
from mnlfa_lang.data.units import check_shared, read_units, with_unit_values
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.errors import DataError, OptionError, listing
from mnlfa_lang.inference.replication import seed_sequence
from mnlfa_lang.ir.arguments import check_choice, whole
from mnlfa_lang.ir.expression import leaves
from mnlfa_lang.ir.lowering.items import checked_responses
from mnlfa_lang.ir.model import Item, Model
from mnlfa_lang.ir.options import READING_OPTIONS, Options
from mnlfa_lang.ir.reading import read

ScoreMethod = Literal["eap", "map", "plausible", "ml", "wle"]
METHODS = get_args(ScoreMethod)
WITHOUT_PRIOR = ("ml", "wle")
DEFAULT_DRAWS, MAX_DRAWS = 5, 1000
FAR_OUTSIDE = 0.5  # SDs beyond the fitted range
BINARY_CODES = {(0.0, 1.0), (1.0, 2.0), (-1.0, 1.0)}


def reading_options(model: Model, given: Mapping[str, Any]) -> Options:
    """The fit's options for reading new data, less its own data's path, sheet and subset."""
    if others := [name for name, value in given.items() if name not in READING_OPTIONS and value is not None]:
        remedy = f"Only {listing(READING_OPTIONS)} apply to new data. Fit the model again to change the rest."
        raise OptionError(f"a fit cannot take the option {others[0]}", remedy)
    changed = read("", dict(given))[1].options
    changes = {name: getattr(changed, name) for name, value in given.items() if value is not None}
    return dataclasses.replace(
        dataclasses.replace(model.options, data=None, sheet=None, subset=None, file_list=False), **changes
    )


def check_method(method: str, draws: int | None, seed: int | None, draw_parameters: bool = False) -> None:
    check_choice("method", method, METHODS)
    if method != "plausible" and draw_parameters:
        raise OptionError("the parameters are drawn only for plausible values", "Add the method plausible.")
    if method != "plausible" and draws is not None:
        raise OptionError("draws are for plausible values", "Add the method plausible, or leave them out.")
    if draws is not None and not (isinstance(whole(draws), int | np.integer) and 1 <= draws <= MAX_DRAWS):
        raise OptionError(f"there cannot be {draws} draws", f"Use 1 to {MAX_DRAWS:,}; 5 to 20 is usual.")
    seed_sequence(seed)


def score_table(
    model: Model,
    vector: np.ndarray,
    likelihood_of: Callable[[Model, Sample], Likelihood],
    spreads: Mapping[str, Spread],
    prior_for: Callable[[Covariates], CovariatePrior | None],
    table: Table,
    id: str | None,
    method: str,
    draws: int | None,
    seed: int | None,
    fitted: bool = False,
    posterior: np.ndarray | None = None,
) -> pd.DataFrame:
    """In the `fitted` data, a level that only rows left out of the fit have is a note on them, and not an error.

    `prior_for` takes the rows' covariates, and is called only if some are missing. `posterior` has any draws of the
    vector, whose uncertainty the scores then include.
    """
    if table.frequencies is not None:
        raise DataError("summary statistics have no people to score", "Pass rows of responses.")
    draws = whole(draws)
    if isinstance(table, Stack):

        def score(part: Table, draws: int | None, seed: int | None) -> pd.DataFrame:
            rest = id, method, draws, seed, fitted, posterior
            return score_table(model, vector, likelihood_of, spreads, prior_for, part, *rest)

        return pooled_scores(
            score, model, table, method == "plausible", draws, model.options.seed if seed is None else seed
        )
    table = with_unit_values(model, table)
    (sample, notes), n_columns = _every_row(model, table, fitted), draws or DEFAULT_DRAWS
    if method in WITHOUT_PRIOR:
        notes |= dict(_outliers(model, sample, spreads, table))
        return _from_items_alone(model, vector, sample, notes, table, id, method)
    usable = ~np.any([np.zeros(len(table), bool), *notes.values()], axis=0)
    gaps = {name: np.isnan(values) for name, values in sample.covariates.values.items()}
    prior = None if sample.covariates.complete.all() else prior_for(sample.covariates)
    alone = ", so this row is scored alone" if model.nesting else ""
    for name, rows in gaps.items():
        notes[f"missing {name}"] = rows & ~(usable & bool(prior))
        notes[f"missing {name}, averaged over{alone}"] = rows & usable & bool(prior)
    usable &= bool(prior) | sample.covariates.complete
    for term in model.terms:
        finite = np.isfinite(sample.covariates.design([term.expression])[0])
        finite |= np.any([finite, *(gaps[leaf.name] for leaf in leaves(term.expression))], axis=0)
        notes[f"{term.name} has no finite value"], usable = usable & ~finite, usable & finite
    if model.nesting:
        sample = dataclasses.replace(sample, units=(units := read_units(model, table)))
        check_shared(model, table, units, sample.responses, sample.covariates.values)
        for name in model.nesting.columns:
            notes[f"missing {name}, so this row is scored alone"] = table.absent(name)
    notes |= dict(_outliers(model, sample, spreads, table))

    suffixes = [f"_pv{k + 1}" for k in range(n_columns)] if method == "plausible" else ["", "_se"]
    values = np.full((len(suffixes), len(model.factors), len(table)), np.nan)
    if usable.any():
        scorable = sample if usable.all() else sample.take(usable)

        def scorer_at(at: np.ndarray) -> AveragingScorer:
            return AveragingScorer(
                model, scorable, prior, lambda rows: scorer_for(likelihood_of(model, rows), at, method)
            )

        with computing():
            scorer: RowScorer = scorer_at(vector)
            if posterior is not None and method in ("eap", "plausible"):
                scorer = PosteriorScorer(scorer_at, posterior)
            rng = np.random.default_rng(seed_sequence(model.options.seed if seed is None else seed))
            scored = scorer.draws(n_columns, rng) if method == "plausible" else scorer.summaries(method == "map")
        values[..., usable] = scored.values
        for note, rows in (
            ("the implied covariance matrix is not positive definite", scored.not_positive),
            ("the model has crossed thresholds or other impossible values here", scored.impossible),
        ):
            notes[note] = np.zeros(len(table), bool)
            notes[note][usable] = rows
    without = (
        f"this is predicted from any other rows of the {model.nesting.unit}" if model.nesting else "this is the prior"
    )
    notes[f"no responses, so {without}"] = ~np.isnan(values).any(axis=(0, 1)) & np.isnan(sample.responses).all(axis=0)

    return _frame(model.factors, suffixes, values, notes, table, id)


def _from_items_alone(
    model: Model,
    vector: np.ndarray,
    sample: Sample,
    notes: dict[str, np.ndarray],
    table: Table,
    id: str | None,
    method: str,
) -> pd.DataFrame:
    """A level or category that no fitted row has is as good as missing."""
    responses, values = sample.responses.copy(), dict(sample.covariates.values)
    for item, given in zip(model.items, responses):
        given[given >= (len(item.categories) or np.inf)] = np.nan
    for name, levels in sample.covariates.levels.items():
        values[name] = np.where(values[name] >= (len(levels) or np.inf), np.nan, values[name])
    known = Sample.of(responses, dataclasses.replace(sample.covariates, values=values))
    with computing():
        found = scores_without_prior(model, vector, known, method)
    return _frame(found.factors, ["", "_se"], found.values, notes | found.notes, table, id)


def _frame(
    factors: Sequence[str],
    suffixes: list[str],
    values: np.ndarray,
    notes: Mapping[str, np.ndarray],
    table: Table,
    id: str | None,
) -> pd.DataFrame:
    columns = [(id, table.series(id).array)] if id and id in table.position else []
    columns += [(f + suffix, values[k, at]) for at, f in enumerate(factors) for k, suffix in enumerate(suffixes)]
    columns.append(("note", _joined(notes, len(table))))
    frame = pd.DataFrame(
        {at: column for at, (_, column) in enumerate(columns)}, index=as_pandas_counts(table.frame.index), copy=False
    )
    frame.attrs["id"] = id if id in table.position else None
    return frame.set_axis([name for name, _ in columns], axis=1)


def _every_row(model: Model, table: Table, fitted: bool) -> tuple[Sample, dict[str, np.ndarray]]:
    if absent := [item.name for item in model.items if item.name not in table.position]:
        remedy = "Check the names. For an item that nobody was given, add an empty column."
        raise DataError(f"the data have no column {listing(absent)}", remedy)
    notes = {}

    def column(name: str, levels: tuple[str, ...]) -> np.ndarray:
        if not levels:
            return table.numbers(name)
        others = [level for level in table.column(name).levels or () if level not in levels] if fitted else []
        codes = table.codes(name, [*levels, *others])
        if others:
            notes[f"no fitted row has this value of {name}"] = codes >= len(levels)
        return codes

    def response(item: Item, table: Table) -> np.ndarray:
        values = column(item.name, item.categories)
        return values if item.traits.categorical else checked_responses(item, values)

    responses = read_responses(model, table, response)
    levels = {each.name: each.levels for each in conditioned_on(model)}
    values = {name: column(name, each) for name, each in levels.items()}
    return Sample.of(responses, Covariates(values, levels, len(table))), notes


def _outliers(
    model: Model, sample: Sample, spreads: Mapping[str, Spread], table: Table
) -> Iterator[tuple[str, np.ndarray]]:
    columns = sample.by_item(model) | dict(sample.covariates.values)
    for name, spread in spreads.items():
        values, margin = columns[name], FAR_OUTSIDE * spread.sd
        far = (values < spread.low - margin) | (values > spread.high + margin)
        two_valued = np.isclose((spread.mean - spread.low) * (spread.high - spread.mean), spread.sd**2)
        if far.any() and two_valued and (spread.low, spread.high) in BINARY_CODES:
            remedy = f"The model knows {spread.low:g} and {spread.high:g}. Recode it, or declare it with `@missing`."
            raise DataError(f"{name} has the unknown value {values[far][0]:g} in {table.row(far)}", remedy)
        if (coded := far & np.isin(values, MISSING_CODES) & (np.abs(values - spread.mean) > 8 * spread.sd)).any():
            cause = f"{name} is {values[coded][0]:g} in {table.row(coded)}, far from anything that was fitted"
            raise DataError(cause, f"If that means missing, pass it as `missing` or `--missing {values[coded][0]:g}`.")
        yield f"{name} is far outside the fitted range", far


def _joined(notes: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    texts = np.full(count, "", object)
    for note, rows in notes.items():
        texts[rows] = np.where(texts[rows] == "", note, texts[rows] + f"; {note}")
    return texts
