"""DIF chosen by a penalty, which needs no anchors."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.dif.candidates import DIF_ROLES, Candidates, Effect
from mnlfa_lang.analysis.dif.stepwise import INCOMPLETE, SIMPLIFY, Decision
from mnlfa_lang.analysis.measurement import factor_distribution
from mnlfa_lang.analysis.population import describe_population
from mnlfa_lang.compiler.implied import slot_values
from mnlfa_lang.errors import Diagnosis, OptionError
from mnlfa_lang.estimation.penalty import PenalisedProblem, Penalty
from mnlfa_lang.estimation.submodels import Names, Submodels
from mnlfa_lang.progress import Advance


class Regularised(NamedTuple):
    """`path` has a row for each strength, and `effects` the standardised effects there, by name."""

    free: Names
    path: pd.DataFrame
    effects: pd.DataFrame
    log: list[Decision]
    diagnoses: list[Diagnosis]


def regularise(candidates: Candidates, penalty: Penalty, steps: int, advance: Advance) -> Regularised:
    # With the factors' origin at the covariates' means, no covariate's coding can change what is chosen.
    models = candidates.tester(far=0.0).models
    if models.parameters.constraints:
        raise OptionError("a penalty cannot be combined with constraints or bounds", "Remove them, or the penalty.")
    base = models.base
    estimable = frozenset().union(
        *(models.estimable(candidates.names(item=item), base.free) for item in candidates.items)
    )
    by_entry = {
        models.entries([effect.name])[0]: effect
        for effect in candidates.effects
        if effect.role in DIF_ROLES and effect.name in estimable - base.free
    }
    if not (base.converged and by_entry):
        reason = "there is no DIF to estimate" if base.converged else "the model without DIF cannot be trusted"
        no_path = Diagnosis(
            INCOMPLETE, f"no path was computed, as {reason}", SIMPLIFY, untrustworthy=not base.converged
        )
        return Regularised(base.free, pd.DataFrame(), pd.DataFrame(), [], [no_path])

    effects, names = list(by_entry.values()), np.array([effect.name for effect in by_entry.values()])
    points, identified = [], {frozenset[str]()}
    for point in _problem(models, candidates, by_entry, penalty).path(steps):
        advance(f"strength {point.strength:.2g}")
        chosen = frozenset(names[point.effects != 0].tolist())
        if not point.converged or (chosen not in identified and models.estimable(sorted(chosen), base.free) != chosen):
            break
        identified.add(chosen)
        points.append(point)

    table = pd.DataFrame([point.effects for point in points], columns=names)
    path = pd.DataFrame([(point.strength, point.loglik) for point in points], columns=["strength", "loglik"])
    path["n_effects"] = (table != 0).sum(axis=1)
    n_parameters = models.fitted.solution.n_parameters + path["n_effects"]
    path["bic"] = -2 * path["loglik"] + n_parameters * math.log(candidates.sample.n_obs)
    path["chosen"] = path.index == (best := path["bic"].idxmin() if points else -1)
    diagnoses = []
    if best == len(path) - 1:
        beyond = "too few anchors may remain" if point.converged else "the fit did not converge"
        cause = f"BIC is lowest at the end of the path, beyond which {beyond}"
        remedy = "Centre covariates that are in powers or products, or search by tests."
        diagnoses.append(Diagnosis(INCOMPLETE, cause, remedy, untrustworthy=not point.converged))
    selected = [effect for effect in effects if points and table.at[best, effect.name] != 0]
    log = [_decision(penalty, "select", each, f"standardised {table.at[best, each.name]:.3f}") for each in selected]

    free = base.free.union(*(_in_every_group(candidates, effect) for effect in selected))
    for effect in effects:
        higher = next((each for each in selected if each.needs(effect)), None)
        if higher and effect.name not in free and models.estimable([effect.name], free):
            free |= _in_every_group(candidates, effect)
            log.append(_decision(penalty, "add", effect, f"it goes with {higher.name}"))
    return Regularised(free, path, table, log, diagnoses)


def _problem(
    models: Submodels, candidates: Candidates, by_entry: dict[int, Effect], penalty: Penalty
) -> PenalisedProblem:
    """A position of 1 is an effect of one SD of the term, in the units of the item and its factor."""
    base, units, sample = models.base, models.fitted.units, models.likelihood.sample
    columns = sample.covariates.design([effect.term.columns[_own_name(effect)] for effect in by_entry.values()])
    share = sample.weights / sample.weights.sum()
    sd = np.sqrt((columns - columns @ share[:, None]) ** 2 @ share)
    slots = [effect.slot for effect in by_entry.values()]
    sizes = np.array([units[slot.target] / np.prod([units[name] for name in slot.sources]) for slot in slots]) / sd
    axes = models.axes(base.free, base.vector)
    moved = np.eye(models.parameters.size)[:, list(by_entry)] * sizes
    # An intercept's effect is measured at the factor's mean, wherever the model puts the factor's origin.
    means = _factor_means(models)
    for at, effect in enumerate(by_entry.values()):
        lower = [each.name for each in candidates.effects if each.term == effect.term and effect.needs(each)]
        if effect.role == "nonuniform":
            moved[models.entries(lower), at] -= sizes[at] * means[effect.slot.sources[0]]
    moved -= models.basis @ axes @ (axes.T @ models.coordinates @ moved)  # the baselines take up each term's mean
    keys = [(each.slot.target, each.term.text) if penalty == "group" else each.name for each in by_entry.values()]
    groups = pd.factorize(pd.Series(keys, dtype=object))[0]
    return PenalisedProblem(models.likelihood, base.vector, np.hstack([models.basis @ axes, moved]), groups, penalty)


def _factor_means(models: Submodels) -> dict[str, float]:
    model, sample = models.likelihood.model, models.likelihood.sample
    people = describe_population(sample.covariates, sample.weights)
    values = slot_values(models.parameters, people.covariates, models.base.vector[:, None])
    return dict(zip(model.factors, people.weights @ factor_distribution(model, values)[0][:, 0]))


def _own_name(effect: Effect) -> str:
    return next(name for name in effect.term.columns if set(name.split(":")) == set(effect.column.split(":")))


def _in_every_group(candidates: Candidates, effect: Effect) -> Names:
    """Model text gives an effect to every group."""
    return frozenset(
        each.name for each in candidates.effects if (each.slot, each.column) == (effect.slot, effect.column)
    )


def _decision(penalty: str, action: str, effect: Effect, note: str) -> Decision:
    return Decision(penalty, action, effect.name, "", math.nan, None, math.nan, note)
