"""Restricted factor analysis with double-mean-centred product indicators (Kolbe and Jorgensen, 2019)."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from mnlfa_lang.analysis.dif.candidates import Candidates, Role
from mnlfa_lang.analysis.dif.models.moderated import optional_effects
from mnlfa_lang.analysis.dif.moderators import Moderator
from mnlfa_lang.analysis.impact import structural_slots
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.errors import OptionError, listing
from mnlfa_lang.ir.model import Model, Slot
from mnlfa_lang.ir.validation import active_slots
from mnlfa_lang.syntax.formatter import quote

# The user's model with further statements, on the sample's rows with further columns.
ExtendWithColumns = Callable[[str, dict[str, np.ndarray]], tuple[Model, Sample]]

MAX_VARIABLES = 70  # they all covary, so the information grows with the fourth power


def product_candidates(
    model: Model, terms: Sequence[Moderator], moderated: Candidates, extend: ExtendWithColumns
) -> Candidates:
    """Each design column is a factor with one indicator, and its product with each factor is another factor."""
    sample, indicators, items = moderated.sample, moderated.indicators, moderated.items
    sample.require_complete("DIF by product indicators", "Use the method mnlfa")
    columns = {name: (term, column) for term in terms for name, column in term.columns.items()}
    _check_suitable(model, terms, items, len(model.items) + len(columns) * (len(items) + 1))
    responses = sample.by_item(moderated.model)

    def centred(values: np.ndarray) -> np.ndarray:
        seen = ~np.isnan(values)
        return values - np.average(values[seen], weights=sample.weights[seen])

    def joined(names: Sequence[str], violator: str) -> str:
        return " + ".join(quote(_times(name, violator)) for name in names)

    added: dict[str, np.ndarray] = {}
    lines: list[str] = []
    roles: dict[str, tuple[Role, Moderator]] = {}
    for column, (term, expression) in columns.items():
        values, factor, indicator = sample.covariates.design([expression])[0], _times("", column), _times("1", column)
        added[indicator] = values
        added |= {_times(item, column): centred(centred(responses[item]) * centred(values)) for item in items}
        g, x = quote(factor), quote(indicator)
        lines += [f"{g} =~ 1*{x}; {x} ~~ 0*{x}; {g} ~~ NA*{g}", f"{' + '.join(map(quote, items))} ~ {g}"]
        roles[factor] = "uniform", term
        for trait, names in indicators.items():
            lines.append(f"{joined([trait], column)} =~ {joined(names, column)}")
            lines.append(f"{' + '.join(map(quote, names))} ~ {joined([trait], column)}")
            roles[_times(trait, column)] = "nonuniform", term
        for slot in active_slots(model):
            if slot.kind == "covariance" and set(slot.variables) <= set(items):
                lines.append(" ~~ ".join(joined([name], column) for name in slot.variables))
    for item in items:
        related = [quote(item), *(joined([item], column) for column in columns)]
        lines += [" ~~ ".join(pair) for pair in itertools.combinations(related, 2)]

    def part_of(slot: Slot, column: str) -> tuple[Role, Moderator] | None:
        return roles.get(slot.sources[0]) if slot.kind == "path" else None

    largest, wider = extend("\n".join(lines), added)
    return Candidates(largest, wider, optional_effects(model, largest, part_of), indicators, "mlm")


def _times(name: str, column: str) -> str:
    return f"{name} * {column}".replace("`", "").strip()


def _check_suitable(model: Model, terms: Sequence[Moderator], items: list[str], n_variables: int) -> None:
    if others := [item.name for item in model.items if item.name in items and not item.normal]:
        remedy = "Declare them `@continuous`, or use the method mnlfa or lms."
        raise OptionError(f"product indicators need continuous items, unlike {listing(others)}", remedy)
    if structural_slots(model) or any(slot.kind == "loading" and slot.target in model.factors for slot in model.slots):
        remedy = "Leave out the outcomes, paths and higher-order factors, or use the method mnlfa."
        raise OptionError("product indicators take a first-order measurement model only", remedy)
    if any(term.latent for term in terms):
        raise OptionError("product indicators need an observed violator", "For DIF by a factor, use the method lms.")
    used = {covariate.name for covariate in model.covariates}
    if twice := [name for term in terms for name in term.covariates if name in used]:
        remedy = "Remove its effects from the model: the method adds it as a variable of its own."
        raise OptionError(f"with product indicators, {twice[0]} cannot be a covariate too", remedy)
    if n_variables > MAX_VARIABLES:
        remedy = "Take one factor or one term at a time, or use the method mnlfa."
        raise OptionError(f"the items and their products are {n_variables} variables, over {MAX_VARIABLES}", remedy)
