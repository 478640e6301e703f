"""The rows that a model uses, as arrays with the persons on the last axis."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mnlfa_lang.data.covariates import Covariates
from mnlfa_lang.data.imputations import Stack, not_pooled
from mnlfa_lang.data.missing.incomplete import Incomplete, with_stand_ins
from mnlfa_lang.data.missing.relevance import Relevance
from mnlfa_lang.data.survey import Replicates, Strata, joint_identities, read_clusters, read_replicates, read_strata
from mnlfa_lang.data.table import Table
from mnlfa_lang.data.units import adds_nothing, check_unit_design, check_units, read_units
from mnlfa_lang.errors import DataError, OptionError, listing
from mnlfa_lang.ir.expression import show
from mnlfa_lang.ir.lowering.items import checked_responses
from mnlfa_lang.ir.model import Covariate, Item, Model

LARGE = 100_000  # rows, from which memory matters more than the time to read a column again
NOT_DRAWN = "another row drawn for that"


@dataclass(frozen=True)
class Sample:
    responses: np.ndarray  # [item, row]; categories are coded from 0, and NaN is missing
    covariates: Covariates
    groups: np.ndarray
    weights: np.ndarray  # they sum to each group's size
    clusters: np.ndarray | None
    rows: np.ndarray  # positions in the data
    dropped: Mapping[str, int]  # by reason; a row can have several
    n_given: int
    from_moments: bool = False
    group_weights: np.ndarray | None = None  # each group's mean sampling weight, over everyone's
    units: np.ndarray | None = None  # each row's level-2 unit, in a model that has them
    strata: Strata | None = None
    replicates: Replicates | None = None
    # By covariate, the rows that lack it. `covariates` has a likely value there, on which no estimate depends.
    filled: Mapping[str, np.ndarray] = field(default_factory=dict)
    incomplete: Incomplete | None = None  # those of them that some row's likelihood has to be integrated over
    drawn_from: Sample | None = None  # for `@one_row_per`: the usable rows' ranks, with each person as a cluster

    @classmethod
    def of(cls, responses: np.ndarray, covariates: Covariates) -> Sample:
        """Rows that are only evaluated: unweighted, with none dropped and the groups left to the covariates."""
        count = covariates.n_rows
        return cls(responses, covariates, np.zeros(count, int), np.ones(count), None, np.arange(count), {}, count)

    @cached_property
    def n_obs(self) -> int:
        return round(self.weights.sum())

    @property
    def population_weights(self) -> np.ndarray:
        """For whatever is averaged over the groups: `weights` have lost how the groups compare."""
        return self.weights if self.group_weights is None else self.weights * self.group_weights[self.groups]

    @property
    def is_clustered(self) -> bool:
        """Whether variances come from clusters, or from replicates that stand for them, and not from the rows."""
        return self.clusters is not None or self.replicates is not None

    @property
    def design_df(self) -> float | None:
        """The degrees of freedom of a design with strata or replicates."""
        design = self.replicates or self.strata
        return None if design is None else design.df

    def by_item(self, model: Model) -> dict[str, np.ndarray]:
        """The responses, by the names that the model has for them."""
        return dict(zip((item.name for item in model.items), self.responses))

    def design_arrays(self) -> list[np.ndarray]:
        """All that two samples of the same rows and weights have to share, to have the same design."""
        arrays = [] if self.clusters is None else [self.clusters]
        if self.strata:
            arrays += [self.strata.codes, self.strata.sizes]
        if self.replicates:
            arrays += [np.array([self.replicates.scale, self.replicates.df]), self.replicates.factors]
        return arrays

    def reweighted(self, factors: np.ndarray) -> Sample:
        """A resample or a replicate: only its estimates count, so it has no design."""
        without_design = replace(self, clusters=None, strata=None, replicates=None, drawn_from=None)
        return replace(without_design, weights=self.weights * factors).take(factors > 0)

    def thinned(self, most: int) -> Sample:
        """At most that many rows, at even steps. Level-2 units stay whole, so then it is about that many."""
        if self.units is not None:
            return self.take(np.flatnonzero(self.units % -(-len(self.units) // most) == 0))
        return self.take(np.unique(np.linspace(0, len(self.weights) - 1, most).astype(int)))

    def take(self, rows: np.ndarray) -> Sample:
        return replace(
            self,
            responses=self.responses[:, rows],
            covariates=self.covariates.take(rows),
            groups=self.groups[rows],
            weights=self.weights[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
            rows=self.rows[rows],
            units=None if self.units is None else self.units[rows],
            strata=None if self.strata is None else self.strata.take(rows),
            replicates=None if self.replicates is None else self.replicates.take(rows),
            filled={name: gaps[rows] for name, gaps in self.filled.items()},
            incomplete=self.incomplete and self.incomplete.take(rows),
        )

    def with_covariates_of(self, other: Sample) -> Sample:
        """And with its model of those that are missing. The two have the same rows."""
        return replace(self, covariates=other.covariates, filled=other.filled, incomplete=other.incomplete)

    def with_gaps(self) -> Sample:
        """To be scored: with NaN again where a modelled covariate is missing."""
        if not self.incomplete:
            return self
        covariates = self.covariates.replacing({name: self.incomplete.values[name] for name in self.modelled})
        return replace(self, covariates=covariates, incomplete=None)

    @property
    def modelled(self) -> list[str]:
        """The covariates that are integrated over where they are missing."""
        return [each.name for each in self.incomplete.modelled] if self.incomplete else []

    def require_complete(self, what: str, otherwise: str = "") -> None:
        """Refuses `what` if a covariate is modelled. `otherwise` starts the remedy."""
        if self.modelled:
            cause = f"{what} cannot take `@missing_covariates model`, and some rows lack {listing(self.modelled)}"
            raise OptionError(cause, f"{otherwise}, or drop those rows." if otherwise else "Drop those rows for it.")


def conditioned_on(model: Model) -> list[Covariate]:
    return [*model.covariates, *([model.group] if model.group else [])]


def read_covariates(model: Model, table: Table, covariates: Sequence[Covariate] | None = None) -> Covariates:
    covariates = conditioned_on(model) if covariates is None else covariates
    values = {c.name: table.codes(c.name, c.levels) if c.levels else table.numbers(c.name) for c in covariates}
    return Covariates(values, {covariate.name: covariate.levels for covariate in covariates}, len(table))


def read_response(item: Item, table: Table) -> np.ndarray:
    if item.traits.categorical:
        return table.codes(item.name, item.categories)
    return checked_responses(item, table.numbers(item.name))


def exogenous_covariates(model: Model) -> list[str]:
    """Those that `@missing_covariates model` takes. One that is also an item has a model already."""
    items = {item.name for item in model.items}
    return [each.name for each in model.covariates if each.name not in items]


def needed_gaps(model: Model, table: Table) -> dict[str, np.ndarray]:
    """By covariate, the rows that lack it although it bears on their responses."""
    gaps = {each.name: absent for each in model.covariates if (absent := table.absent(each.name)).any()}
    if not gaps:
        return {}
    relevance = Relevance(model, lambda item: ~table.absent(item), len(table))
    return {name: absent if absent.all() else absent & relevance.of_covariate(name) for name, absent in gaps.items()}


def unusable_rows(model: Model, table: Table) -> dict[str, np.ndarray]:
    """Each reason to leave rows out, with the rows that it applies to."""
    options = model.options
    modelled = exogenous_covariates(model) if options.missing_covariates == "model" else []
    gaps = needed_gaps(model, table)
    reasons = {f"missing {name}": rows for name, rows in gaps.items() if name not in modelled}
    needed = [options.group, *options.strata_columns, *options.cluster_columns, options.weights]
    needed += options.person_columns + options.complete
    needed += model.nesting.columns if model.nesting else ()
    reasons |= {f"missing {name}": table.absent(name) for name in needed if name}
    reasons["no responses"] = np.all([table.absent(item.name) for item in model.items], axis=0)
    if options.weights:
        weights = table.numbers(options.weights)
        if (weights < 0).any():
            cause = f"the weight {options.weights} is negative in {table.row(weights < 0)}"
            raise DataError(cause, "Correct it, or declare its code with `@missing`.")
        reasons["a weight of 0"] = weights == 0
    if any(item.name in model.shared for item in model.items):
        reasons["no responses"] = adds_nothing(model, table, np.any(list(reasons.values()), axis=0))
    if options.one_row_per:
        candidates = np.flatnonzero(~np.any(list(reasons.values()), axis=0))
        shuffled = np.random.default_rng(options.seed or 0).permutation(candidates)
        drawn = np.unique(joint_identities(table.subset(shuffled), options.person_columns), return_index=True)[1]
        others = np.delete(shuffled, drawn)
        reasons[f"{NOT_DRAWN} {':'.join(options.person_columns)}"] = np.isin(np.arange(len(table)), others)
    return {reason: rows for reason, rows in reasons.items() if rows.any()}


def usable(reasons: Mapping[str, np.ndarray], table: Table) -> np.ndarray:
    keep = ~np.any([np.zeros(len(table), bool), *reasons.values()], axis=0)
    if not keep.any():
        why = "; ".join(f"{rows.sum()} with {reason}" for reason, rows in reasons.items()) or "there are none"
        raise DataError(f"no row of the data can be used: {why}", "Check the data and the codes in `@missing`.")
    return keep


def make_sample(model: Model, given: Table) -> Sample:
    if isinstance(given, Stack):
        raise not_pooled("this analysis")
    options, n_given = model.options, len(given)
    reasons = unusable_rows(model, given)
    keep = usable(reasons, given)
    table = given.subset(keep) if reasons else given
    covariates, responses = read_covariates(model, table), read_responses(model, table)
    groups = covariates.values[model.group.name].astype(int) if model.group else np.zeros(len(table), int)
    weights = np.ones(len(table)) if table.frequencies is None else table.frequencies
    group_weights = None
    if options.weights:
        raw = table.numbers(options.weights)
        means = np.bincount(groups, raw) / np.maximum(np.bincount(groups), 1)
        weights, group_weights = raw / means[groups], means / raw.mean()
    filled = {name: gaps for name, values in covariates.values.items() if (gaps := np.isnan(values)).any()}
    covariates, incomplete = _without_gaps(model, table, covariates, responses, weights)
    check_terms(model, covariates, table)
    # Where errors are robust, a level-2 unit is the least that can have been sampled.
    by_units = model.nesting and options.robust and not (options.cluster or options.replicate_weights)
    design = replace(options, cluster=model.nesting.columns) if model.nesting and by_units else options
    not_drawn = (rows for reason, rows in reasons.items() if reason.startswith(NOT_DRAWN))
    sample = Sample(
        responses=responses,
        covariates=covariates,
        groups=groups,
        weights=weights,
        clusters=read_clusters(design, table),
        rows=np.flatnonzero(keep),
        dropped={reason: int(rows.sum()) for reason, rows in reasons.items()},
        n_given=n_given,
        from_moments=table.frequencies is not None,
        group_weights=group_weights,
        strata=read_strata(design, given, keep),
        replicates=read_replicates(options, table, groups),
        filled=filled,
        incomplete=incomplete,
        drawn_from=next((_by_person(model, given.subset(keep | rows)) for rows in not_drawn), None),
    )
    if model.nesting:
        sample = replace(sample, units=(units := read_units(model, table)))
        check_units(model, table, units, sample.responses, covariates.values)
        check_unit_design(model, table, units, sample.clusters, sample.replicates)
    if n_given > LARGE:
        given.forget(*given.position)
    return sample


def _by_person(model: Model, table: Table) -> Sample:
    """In ranks, as a row that was not drawn can have a category that the model lacks."""
    levels = {each.name: each.levels for each in conditioned_on(model)}
    covariates = Covariates({name: table.identities(name) for name in levels}, levels, len(table))
    sample = Sample.of(np.array([table.identities(item.name) for item in model.items]), covariates)
    return replace(sample, clusters=joint_identities(table, model.options.person_columns))


def _without_gaps(
    model: Model, table: Table, covariates: Covariates, responses: np.ndarray, weights: np.ndarray
) -> tuple[Covariates, Incomplete | None]:
    gaps = needed_gaps(model, table)
    if idle := [name for name, rows in gaps.items() if not rows.any()]:
        covariates = with_stand_ins(covariates, idle)
    if len(idle) == len(gaps):
        return covariates, None
    incomplete = Incomplete.of(model, covariates, read_covariates(model, table, model.auxiliary), responses, weights)
    return covariates.replacing(incomplete.stand_ins()), incomplete


def read_responses(model: Model, table: Table, read: Callable[[Item, Table], np.ndarray] = read_response) -> np.ndarray:
    """[item, row]. Single precision holds categories' positions exactly."""
    large = len(table) > LARGE
    compact = large and all(item.traits.categorical for item in model.items)
    responses = np.empty((len(model.items), len(table)), np.float32 if compact else float)
    for at, item in enumerate(model.items):
        responses[at] = read(item, table)
        if large:
            table.forget(item.name)
    return responses


def check_terms(model: Model, covariates: Covariates, table: Table) -> None:
    for term in model.terms:
        if (undefined := ~np.isfinite(covariates.design([term.expression])[0])).any():
            remedy = f"It is {show(term.expression)[:80]}. Shift the covariate, or choose another term."
            raise DataError(f"the term {term.name} has no finite value in {table.row(undefined)}", remedy)
