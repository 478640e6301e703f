"""DIF chosen by a penalty, which needs no anchors."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, Candidates, Effect
from mnlfa_lang.analysis.dif.effect_units import beside_base, by_entry, design_of, unit_moves
from mnlfa_lang.analysis.dif.search.stepwise import SIMPLIFY, Decision
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, OptionError
from mnlfa_lang.estimation.optimizers.penalty import PenalisedProblem, Penalty
from mnlfa_lang.inference.statistics import efficient_directions
from mnlfa_lang.inference.submodels import Names, Submodels
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.progress import Advance

LEAST_DESIGN_EFFECT = 0.5  # a lower estimate is more likely noise, and would let an effect in cheaply


class Regularised(NamedTuple):
    """`path` has a row for each strength, and `effects` the standardised effects there, by name."""

    free: Names
    path: pd.DataFrame
    effects: pd.DataFrame
    log: list[Decision]
    diagnoses: list[Diagnosis]


def regularise(candidates: Candidates, penalty: Penalty, steps: int, advance: Advance) -> Regularised:
    # With the factors' origin at the covariates' means, no covariate's coding can change what is chosen.
    models = candidates.submodels(far=0.0)
    if models.parameters.constraints:
        raise OptionError("a penalty cannot be combined with constraints or bounds", "Remove them, or the penalty.")
    base = models.base
    estimable = _estimable(candidates, models)
    optional = estimable - base.free
    effects = by_entry(
        models, [each for each in candidates.effects if each.role in DIF_ROLES and each.name in optional]
    )
    if not (base.converged and effects):
        reason = "there is no DIF to estimate" if base.converged else "the model without DIF cannot be trusted"
        cause = f"no path was computed, as {reason}"
        no_path = Diagnosis(DiagnosisKind.SEARCH_INCOMPLETE, cause, SIMPLIFY, untrustworthy=not base.converged)
        return Regularised(base.free, pd.DataFrame(), pd.DataFrame(), [], [no_path])

    names = np.array([effect.name for effect in effects])
    points, selections, identified = [], [], {frozenset[str]()}
    basis = _basis(models, candidates, effects)
    design_effects = _design_effects(models, basis[:, -len(effects) :])
    keys = [(each.slot.target, each.term.text) if penalty == "group" else each.name for each in effects]
    groups = pd.factorize(pd.Series(keys, dtype=object))[0]
    problem = PenalisedProblem(models.likelihood, base.vector, basis, groups, penalty, design_effects)
    for point in problem.path(steps):
        advance(f"strength {point.strength:.2g}")
        chosen = _without_redundant(effects, point.effects != 0)
        if not point.converged or (chosen not in identified and models.estimable(sorted(chosen), base.free) != chosen):
            break
        identified.add(chosen)
        points.append(point)
        selections.append(np.isin(names, list(chosen)))

    table = pd.DataFrame([point.effects for point in points], columns=names)
    path = pd.DataFrame([(point.strength, point.loglik) for point in points], columns=["strength", "loglik"])
    kept = np.reshape(selections, (len(points), len(names)))
    path["n_effects"] = kept.sum(axis=1)
    price = math.log(candidates.sample.n_obs)
    penalties = price * models.fitted.solution.n_parameters + kept @ design_effects * _critical(price, models)
    path["bic"] = -2 * path["loglik"] + penalties
    path["chosen"] = path.index == (best := path["bic"].idxmin() if points else -1)
    diagnoses = []
    if best == len(path) - 1:
        beyond = "too few anchors may remain" if point.converged else "the fit did not converge"
        cause = f"BIC is lowest at the end of the path, beyond which {beyond}"
        remedy = "Centre covariates that are in powers or products, or search by tests."
        diagnoses.append(Diagnosis(DiagnosisKind.SEARCH_INCOMPLETE, cause, remedy, untrustworthy=not point.converged))
    selected = list(itertools.compress(effects, kept[best])) if points else []
    log = [_decision(penalty, "select", each, f"standardised {table.at[best, each.name]:.3f}") for each in selected]

    free = base.free.union(*(_in_every_group(candidates, effect) for effect in selected))
    for effect in effects:
        higher = next((each for each in selected if each.needs(effect)), None)
        if higher and effect.name not in free and models.estimable([effect.name], free):
            free |= _in_every_group(candidates, effect)
            log.append(_decision(penalty, "add", effect, f"it goes with {higher.name}"))
    return Regularised(free, path, table, log, diagnoses)


def _estimable(candidates: Candidates, models: Submodels) -> Names:
    """With a level's column for every level, any one of them repeats the others. So each counts if it does alone."""
    found: set[str] = set()
    for item in candidates.items:
        effects = [each for each in candidates.effects if each.role in DIF_ROLES and each.slot.target == item]
        kept = models.estimable([each.name for each in effects], models.base.free)
        by_level = (each.name for each in effects if each.term.reference_columns and each.name not in kept)
        found |= kept.union(*(models.estimable([name], models.base.free) for name in by_level))
    return frozenset(found)


def _without_redundant(effects: list[Effect], chosen: np.ndarray) -> Names:
    """Where every level of a term is chosen, the baseline stands for the reference, or else for the last of them."""
    by_level = ((at, each) for at, each in enumerate(effects) if each.term.reference_columns)
    by_term = adjacency(((each.slot, each.term.text, each.group), at) for at, each in by_level)
    chosen = chosen.copy()
    for members in (members for members in by_term.values() if chosen[members].all()):
        chosen[[at for at in members if effects[at].term.is_reference(effects[at].column)] or members[-1:]] = False
    return frozenset(effect.name for effect in itertools.compress(effects, chosen))


def _design_effects(models: Submodels, directions: np.ndarray) -> np.ndarray:
    """By how much clusters, weights or non-normality multiply the variance of each effect's estimate."""
    if not models.likelihood.model.options.robust:
        return np.ones(directions.shape[1])
    base, sample = models.base, models.likelihood.sample
    point = base.point("expected" if models.likelihood.structure.closed_form else "observed")
    axes = models.axes(base.free, base.vector)
    efficient = efficient_directions(point.information, axes, models.coordinates @ directions)
    plain, robust = ((efficient * (each @ efficient)).sum(axis=0) for each in (point.information, base.meat()))
    n_units = len(sample.weights) if sample.clusters is None else sample.clusters.max() + 1
    if sample.design_df is None:  # real DIF gives every unit's score a mean, which strata and replicates take out
        robust = robust - (point.gradient @ efficient) ** 2 / n_units
    return np.where(plain > 0, robust / np.maximum(plain, 1e-300), 1.0).clip(min=LEAST_DESIGN_EFFECT)


def _critical(price: float, models: Submodels) -> float:
    """The squared t that is as rare as a squared z of `price`, where variances come from few clusters."""
    from scipy.special import ndtr, stdtrit

    sample = models.likelihood.sample
    df = sample.design_df or (None if sample.clusters is None else sample.clusters.max())
    return price if df is None else float(stdtrit(df, ndtr(-math.sqrt(price))) ** 2)


def _basis(models: Submodels, candidates: Candidates, effects: list[Effect]) -> np.ndarray:
    """The unpenalised directions, then each effect's: 1 is one SD of the term, in the units of item and factor."""
    weights = models.likelihood.sample.weights
    sd = {name: np.cov(column, aweights=weights, ddof=0) ** 0.5 for name, column in design_of(models, effects).items()}
    for effect in (each for each in effects if each.term.is_time):  # as a wave's dummy code would have in long data
        sd[effect.column] = np.sqrt(len(effect.term.columns)) / (len(effect.term.columns) + 1)
    moves = unit_moves(models, effects, candidates.effects) / np.array([sd[each.column] for each in effects])
    return beside_base(models, moves).toarray()


def _in_every_group(candidates: Candidates, effect: Effect) -> Names:
    """Model text gives an effect to every group, and to every copy of an item."""
    return frozenset(
        each.name for each in candidates.effects if (each.slot, each.column) == (effect.slot, effect.column)
    )


def _decision(penalty: str, action: str, effect: Effect, note: str) -> Decision:
    return Decision(penalty, action, effect.name, "", math.nan, None, math.nan, note)
