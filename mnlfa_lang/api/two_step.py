"""The second step of a two-step fit, from the user's statements and the first fit."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from mnlfa_lang.analysis.data_summaries import fingerprint
from mnlfa_lang.analysis.invariance.text import statement_lines
from mnlfa_lang.analysis.record import Record
from mnlfa_lang.analysis.two_step.errors import Estimated, joined
from mnlfa_lang.analysis.two_step.held import HeldMeasurement
from mnlfa_lang.data.binding import bind, load_table
from mnlfa_lang.data.imputations import Stack, imputations_in, not_pooled
from mnlfa_lang.data.preparation import prepared
from mnlfa_lang.data.sample import conditioned_on, make_sample
from mnlfa_lang.data.table import Table
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.errors import DataError, MnlfaError, ModelError, OptionError, located
from mnlfa_lang.estimation.problem import build
from mnlfa_lang.estimation.solve import solve
from mnlfa_lang.families import FAMILIES
from mnlfa_lang.inference.designs.replicate_weights import with_replicate_errors
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.options import Declared, Options
from mnlfa_lang.ir.reading import ModelText, extended, read
from mnlfa_lang.ir.replicates import replicate_scheme
from mnlfa_lang.ir.writing import directive
from mnlfa_lang.output import paths_among
from mnlfa_lang.report.fixed_text import defining_directives, level_lines
from mnlfa_lang.syntax.formatter import format_model, quote
from mnlfa_lang.syntax.tree import Name, RandomEffects, Tree, walk

HOW_TO_READ = ("missing", "names", "layout")
EACH_IMPUTATION = "Take both steps on each imputation, and pass the second fits to `pool`."


def second_step(first: Record, statements: ModelText, data: Any, options: Mapping[str, Any], optimizer: Any) -> Record:
    _check_first(first)
    own, declared = read(statements, options)
    with located(own.source):
        table = _table(first, data, declared.options)
    if isinstance(table, Stack):
        raise not_pooled("a second step", EACH_IMPUTATION)
    on_same_rows = _on_same_rows(first, table)
    if on_same_rows and first.model.has_priors:
        cause = "a first step with priors can be held only on other data"
        raise OptionError(cause, "Remove the priors, or fit everything at once.")
    if on_same_rows and on_same_rows.sample.from_moments:
        cause = "summary statistics cannot show how the errors of two steps on the same people go together"
        raise DataError(cause, "Pass the raw data, or fit everything at once.")
    keywords = {**_inherited(first.model.options, own, declared, table, bool(on_same_rows)), **options}

    held = HeldMeasurement(first.solution)
    tree = _after(_held_text(held, own, declared.options.std_lv), own)
    model, table = bind(tree, table, _with_every_family(tree, keywords))
    with located(model.source), computing():
        _check_second(first.model, model)
        learned = {term.name: term for term in first.model.terms}  # a centre or a spline stays the first step's
        model = replace(model, terms=tuple(learned.get(term.name, term) for term in model.terms))
        second = with_replicate_errors(solve(build(model, make_sample(model, table)), optimizer))
        fitted = joined(Estimated(first.solution, on_same_rows), held, second, table)
    return Record.of(fitted, table, keywords, (*first.inputs, *paths_among(data, model.options.data, own.source.path)))


def _check_first(first: Record) -> None:
    model = first.model
    if first.solution.n_imputations:
        raise not_pooled("a second step", EACH_IMPUTATION)
    if not any(slot.kind == "loading" for slot in model.slots):
        raise ModelError("the first step has no measurement to hold", "Fit a model with a factor first.")
    if not first.solution.trustworthy or first.solution.root is None:
        raise ModelError("a second step needs an identified, converged first one", "Mend that model first.")
    if model.nesting and not (model.links and all(link.sources[0].startswith("random(") for link in model.links)):
        cause = "a first step with `level:` blocks cannot be held"
        raise ModelError(cause, "Fit the measurement with `@cluster` or random effects, or fit everything at once.")
    first.solution.refuse_two_step("a further step", "Add every statement to the first step's measurement.")


def _table(first: Record, data: Any, options: Options) -> Table:
    """Other data are read and prepared as the first step's were, but for its subset."""
    earlier = first.model.options
    if data is not None or options.data:
        reading = {name: getattr(options, name) or getattr(earlier, name) for name in HOW_TO_READ}
        preparing = {name: getattr(earlier, name) + getattr(options, name) for name in ("define", "labels")}
        return load_table(data, dataclasses.replace(options, **reading, **preparing))
    if not first.has_data:
        raise DataError("a saved fit has no data", "Pass the rows, as `data` or with --data.")
    table = first.table
    if options.missing:
        table = Table(table.frame, (*table.missing, *options.missing), labels=table.labels)
    table = prepared(imputations_in(table, options), options)
    if table is not first.table:
        table.definitions = (*earlier.define, *(table.definitions if options.define else ()))
    return table


def _on_same_rows(first: Record, table: Table) -> Likelihood | None:
    """The first step's likelihood, if these are the responses that it was fitted to."""
    if first.has_data and table is first.table:
        return first.fitted.likelihood
    try:
        sample = make_sample(first.model, table)
    except MnlfaError:  # they lack a column of its design, or have another category
        return None
    if fingerprint(first.model, sample) != first.fingerprint:
        return None
    with computing():
        return first.integration.likelihood(first.model, sample)


def _inherited(first: Options, own: Tree, declared: Declared, table: Table, on_same_rows: bool) -> dict[str, Any]:
    """The first step's options that the second does not set. Its design holds wherever the data have the columns."""
    given = {use.name for use in declared.uses}
    is_nested = bool(own.random_effects or own.level_blocks)
    replicates = replicate_scheme(first.replicate_weights).columns if first.replicate_weights else ()
    columns = {name: [getattr(first, name)] for name in ("id", "weights")} | {"one_row_per": [*first.person_columns]}
    columns |= {"cluster": [*first.cluster_columns], "strata": [*first.strata_columns]}
    columns["replicate_weights"] = [*replicates, *filter(None, [first.weights])]
    names = {name for name, needed in columns.items() if table.position.keys() >= set(needed)}
    names |= {*HOW_TO_READ, "missing_covariates", "se", "seed", *(("auxiliary", "complete") if on_same_rows else ())}
    # What each of the second step's settings cannot be combined with, or makes needless.
    if given & {"cluster", "strata", "weights", "replicate_weights"}:
        names -= {"se"}
    if given & {"cluster", "strata"}:
        names -= {"replicate_weights"}
    if "replicate_weights" in given:
        names -= {"cluster", "strata"}
    if is_nested or given & {"cluster", "replicate_weights"}:
        names -= {"one_row_per"}
    if is_nested or "missing_covariates" in given:
        names -= {"missing_covariates", "auxiliary"}
    return {
        name: getattr(first, name) for name in sorted(names - given) if getattr(first, name) != getattr(Options(), name)
    }


def _held_text(held: HeldMeasurement, own: Tree, std_lv: bool) -> str:
    """A variable's random effects give way to any that the second step writes for it."""
    model = held.model
    with_effects = [each for each in own.relations if any(isinstance(node, RandomEffects) for node in walk(each.right))]
    restated = {node.text for each in with_effects for node in walk(each.left) if isinstance(node, Name)}
    links = tuple(link for link in model.links if link.target not in restated)
    kept = {link.sources[0] for link in links}
    rows = (row for row in model.parameters if row.slot not in model.links)
    stated = (replace(row, origin="user") if row.slot and kept.issuperset(row.slot.variables) else row for row in rows)

    unread = dataclasses.replace(model.options, names=(), missing=(), layout=None, id=None)
    lines = [*defining_directives(replace(model, options=unread))]
    if numeric := [each.name for each in model.covariates if each.name in (model.continuous or ())]:
        lines.append(directive("continuous", numeric))
    lines += statement_lines(replace(model, parameters=tuple(stated)))
    if model.nesting and links:
        as_named = tuple(replace(term, written=term.name) for term in model.terms)
        lines += level_lines(replace(model, terms=as_named, nesting=replace(model.nesting, links=links)))
    lines += [f"{quote(factor)} ~~ NA*{quote(factor)}" for factor in held.scaled] * std_lv
    return format_model(
        "\n".join(["# The first step's measurement, at its estimates, and the rest of its model", *lines])
    )


def _after(text: str, own: Tree) -> Tree:
    """The text is read before the user's statements, but written after them, so that they keep their lines."""
    whole = extended(own.source, f"\n{text}")
    count = len(read(text, {})[0].statements)
    return Tree((*whole.statements[-count:], *own.statements), whole.comments, whole.source)


def _with_every_family(tree: Tree, keywords: Mapping[str, Any]) -> Declared:
    """A keyword such as `ordinal` adds items to those of the first step, which it would otherwise replace."""
    declared = read(tree, keywords)[1]
    replaced = [use for use in read(tree, {})[1].uses if use.name in FAMILIES and use not in declared.uses]
    return Declared(declared.options, (*replaced, *declared.uses))


def _check_second(first: Model, second: Model) -> None:
    items = {item.name: (item.family, item.categories, item.lower, item.upper) for item in second.items}
    changed = [
        each.name for each in first.items if items[each.name] != (each.family, each.categories, each.lower, each.upper)
    ]
    changed += [each.name for each in conditioned_on(first) if each not in conditioned_on(second)]
    changed += [
        f"@{name}" for name in ("link", "correlations") if getattr(first.options, name) != getattr(second.options, name)
    ]
    if second.has_priors:
        raise OptionError("a second step cannot have priors", "Remove them, or fit everything at once.")
    if changed:
        raise OptionError(
            f"a second step cannot change {changed[0]}", "Leave it as the first step has it, or refit that."
        )
