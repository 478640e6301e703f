"""Optional effects as directions whose size has the same meaning for every item and covariate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mnlfa_lang.analysis.dif.candidates import Effect
from mnlfa_lang.analysis.measurement import factor_distribution
from mnlfa_lang.analysis.population import describe_population
from mnlfa_lang.compiler.implied import slot_values
from mnlfa_lang.inference.submodels import Submodels
from mnlfa_lang.ir.expression import ONE
from mnlfa_lang.ir.graph import adjacency, components

if TYPE_CHECKING:
    from scipy.sparse import csc_array


def by_entry(models: Submodels, effects: Sequence[Effect]) -> list[Effect]:
    """One of each set that groups or copies share."""
    return list({models.entries([each.name])[0]: each for each in reversed(effects)}.values())[::-1]


def design_of(models: Submodels, effects: Sequence[Effect]) -> dict[str, np.ndarray]:
    """Each column's value in every row. Where a factor is the moderator, it is 1."""
    terms = {term.name: term.expression for term in models.original.model.terms}
    columns = {each.column: terms.get(each.column, ONE) for each in effects}
    return dict(zip(columns, models.likelihood.sample.covariates.design(list(columns.values()))))


def unit_moves(models: Submodels, effects: Sequence[Effect], among: Sequence[Effect]) -> csc_array:
    """[entry, effect]: a change of one unit of the item, or of the factor, for one unit of the column.

    An intercept is taken at the factor's mean, wherever the model puts the factor's origin, so a loading's effect also
    moves the intercept's that is `among` the effects.
    """
    units, means = models.fitted.units, _loaded_means(models)
    intercepts = {(each.slot.target, each.column, each.group): each for each in among if each.role == "uniform"}
    moves: dict[tuple[int, int], float] = {}
    for at, effect in enumerate(effects):
        slot, size = effect.slot, 1.0
        if slot.kind not in ("variance", "covariance"):
            size = units[slot.target] / np.prod([units[name] for name in slot.sources])
        moves[models.entries([effect.name])[0], at] = size
        lower = intercepts.get((slot.target, effect.column, effect.group))
        if effect.role == "nonuniform" and effect.column and lower:
            moves[models.entries([lower.name])[0], at] = -size * means[models.entries([effect.name])[0]]
    return _sparse(moves, (models.parameters.size, len(effects)))


def standardised(models: Submodels, effects: list[Effect], among: Sequence[Effect]) -> tuple[csc_array, csc_array]:
    """Moves of one unit of the item for one of the term [entry, effect], and what reads them from a vector."""
    moves = unit_moves(models, effects, among) @ _term_moves(models, effects)
    entries = [models.entries([effect.name])[0] for effect in effects]
    square, readings = dict(moves[np.array(entries, int)].todok().items()), dict[tuple[int, int], float]()
    for own in components(range(len(effects)), square):  # each is a few of one item's effects
        inverse = np.linalg.inv([[square.get((row, column), 0.0) for column in own] for row in own])
        readings |= {(own[row], entries[own[at]]): size for (row, at), size in np.ndenumerate(inverse) if size}
    return moves, _sparse(readings, moves.shape[::-1])


def beside_base(models: Submodels, moves: csc_array) -> csc_array:
    """The base model's own directions, then the moves less what those can do, such as to take up a term's mean."""
    from scipy.sparse import csc_array, eye_array, hstack

    axes, own = models.frame(models.base.free)
    if models.parameters.constraints:
        tangent = axes.T @ models.axes(models.base.free, models.base.vector)
        axes, own = axes @ tangent, own @ tangent
    taken = axes.T @ models.coordinates @ moves
    moved = np.flatnonzero(taken.any(axis=0))  # no level's own are
    centring = csc_array(own @ taken[:, moved]) @ eye_array(moves.shape[1], format="csr")[moved]
    return hstack([csc_array(own), moves - centring], format="csc")


def _sparse(values: Mapping[tuple[int, int], float], shape: tuple[int, int]) -> csc_array:
    from scipy.sparse import csc_array

    return csc_array((list(values.values()), tuple(np.array(list(values), int).reshape(-1, 2).T)), shape, float)


def _loaded_means(models: Submodels) -> dict[int, float]:
    """By a loading's entry, its factor's mean, or the average of those of the waves that share it."""
    model, sample = models.likelihood.model, models.likelihood.sample
    people = describe_population(sample.covariates, sample.population_weights)
    values = slot_values(models.parameters, people.covariates, models.base.vector[:, None])
    means = dict(zip(model.factors, people.weights @ factor_distribution(model, values)[0][:, 0]))
    slots = zip(models.parameters.index.tolist(), (row.slot for row in model.parameters))
    shared = adjacency(
        (at, means[slot.sources[0]]) for at, slot in slots if slot and set(slot.sources[:1]) & set(means)
    )
    return {at: float(np.mean(each)) for at, each in shared.items()}


def _term_moves(models: Submodels, effects: list[Effect]) -> csc_array:
    """[effect, effect]. A unit is a level, or two SDs of what a term adds to those that it contains.

    So neither a covariate's units nor its origin matter, even in a power or product.
    """
    design, weights = design_of(models, effects), models.likelihood.sample.weights
    share, terms = weights / weights.sum(), {effect.column: effect.term for effect in effects}
    centred = {name: (column - column @ share) * np.sqrt(share) for name, column in design.items()}
    moves_of: dict[str, dict[str, float]] = {}
    for name, term in terms.items():
        if term.is_time:
            moves_of[name] = {name: 1.0}
            continue
        lower = [each for each in terms if terms[each].text != term.text and term.contains(terms[each])]
        if term.reference_columns:  # each level's product is centred within that level
            lower = [each for each in lower if terms[each].reference_columns and design[each][design[name] != 0].all()]
        within = np.array([centred[each] for each in lower]).reshape(len(lower), len(share)).T
        lengths = np.maximum(np.linalg.norm(within, axis=0), 1e-300)
        slopes = np.linalg.lstsq(within / lengths, centred[name], rcond=1e-10)[0] / lengths
        unit = 2 * np.linalg.norm(centred[name] - within @ slopes)
        if not lower and len(np.unique(design[name])) <= 2:
            unit = np.ptp(design[name])
        elif term.reference_columns:
            unit /= np.sqrt(max(share @ (design[name] != 0), 1e-300))
        if not unit > 1e-7 * np.linalg.norm(centred[name]):  # it repeats the lower terms, or the moderator is a factor
            unit, slopes = np.ptp(design[name]) or 2.0, 0 * slopes
        moves_of[name] = {name: 1 / unit} | dict(zip(lower, -slopes / unit))

    position = {(effect.slot, effect.column, effect.group): at for at, effect in enumerate(effects)}
    moves: dict[tuple[int, int], float] = {}
    for at, effect in enumerate(effects):
        for column, size in moves_of[effect.column].items():
            if (lower_at := position.get((effect.slot, column, effect.group))) is not None:
                moves[lower_at, at] = size
    return _sparse(moves, (len(effects), len(effects)))
