"""What a fit to nested data implies at each level: variance components, and trajectories."""

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.population import Population
from mnlfa_lang.analysis.record import Record
from mnlfa_lang.analysis.scoring.nested import scorer_for
from mnlfa_lang.compiler.implied import SlotValues, linear_system, slot_values
from mnlfa_lang.data.covariates import Covariates
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.errors import ModelError, OptionError
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.inference.replication import seed_sequence
from mnlfa_lang.inference.standardized import LINK_VARIANCE
from mnlfa_lang.inference.tables import slot_table
from mnlfa_lang.ir.model import Model, Slot
from mnlfa_lang.ir.validation import moderators

ROWS_AVERAGED = 50
MAX_LINES = 1000
COMPONENTS = {"between": "variance", "within": "variance", "icc": "z"}  # with the scales of their intervals


def variance_components(
    solution: Solution, population: Population, rows: tuple[pd.DataFrame, Covariates] | None, level: float
) -> pd.DataFrame:
    """At the covariate values in `rows`, or else averaged over the population."""
    model, people = _nested(solution.model), population.thinned(ROWS_AVERAGED)
    frame, covariates = rows or (pd.DataFrame(index=[0]), people.covariates)
    noise = {item.name: LINK_VARIANCE[model.options.link] for item in model.items if item.traits.cumulative}
    scaled = [
        *model.constructs,
        *(item.name for item in model.items if item.name in noise or item.traits.in_response_units),
    ]
    names = [name for name in scaled if name not in model.shared]
    shown = [model.variables.index(name) for name in names]

    def components(vectors: np.ndarray) -> np.ndarray:
        values = slot_values(solution.parameters, covariates, vectors)
        lower = {
            slot: each for slot, each in values.items() if slot.kind != "variance" or slot.target not in model.shared
        }
        total, within = (
            np.einsum("rpvv->rvp", linear_system(each, model.variables, noise)[1])[:, shown] for each in (values, lower)
        )
        if not rows:
            total, within = (np.tensordot(people.weights, each, 1)[None] for each in (total, within))
        return np.stack([total - within, within, 1 - within / total], axis=2).reshape(-1, vectors.shape[1])

    titles = [f"{component}({name})" for name in names for component in COMPONENTS]
    table = slot_table(frame, titles, solution.estimate(components), level, [*COMPONENTS.values()] * len(names))
    labels = {"variable": np.repeat(names, len(COMPONENTS)), "component": np.tile([*COMPONENTS], len(names))}
    return table.drop(columns=["z", "p"]).assign(**{key: np.tile(each, len(frame)) for key, each in labels.items()})


def slope_covariates(model: Model) -> list[str]:
    """The numeric ones that have a random slope."""
    names = [name for row in model.parameters if row.slot in model.links for name in moderators(model, row)]
    return [covariate.name for covariate in model.covariates if covariate.name in names and not covariate.levels]


def mean_trajectories(solution: Solution, frame: pd.DataFrame, covariates: Covariates, level: float) -> pd.DataFrame:
    model = solution.model

    def means(vectors: np.ndarray) -> np.ndarray:
        found = _expected(model, slot_values(solution.parameters, covariates, vectors), {})
        return found.swapaxes(1, 2).reshape(-1, vectors.shape[1])

    return slot_table(frame, _changing(model), solution.estimate(means), level, [""] * len(_changing(model)))


def unit_trajectories(record: Record, time: str, count: int, seed: int | None) -> pd.DataFrame:
    """For some units, what each row's covariates and the unit's scores predict. It is empty without the data."""
    model = _nested(record.model)
    if not (isinstance(count, int | np.integer) and 0 <= count <= MAX_LINES):
        raise OptionError(f"a figure cannot have {count} units' lines", f"Choose 0 to {MAX_LINES:,}.")
    if not (record.has_data and count):
        return pd.DataFrame(columns=["name", "unit", "x", "est"])
    units, vector = record.sample.units, record.solution.vector
    assert units is not None
    chosen = np.random.default_rng(seed_sequence(seed or 0)).permutation(units.max() + 1)[:count]
    sample = record.sample.take(np.flatnonzero(np.isin(units, chosen)))
    with computing():
        scores = (
            scorer_for(record.integration.likelihood(model, sample), vector, "eap").summaries(modal=False).values[0]
        )
    known = {name: score[:, None] for name, score in zip(model.factors, scores) if name in model.shared}
    found = _expected(model, slot_values(record.solution.parameters, sample.covariates, vector[:, None]), known)[:, 0]
    rows = pd.DataFrame({"unit": sample.units, "x": sample.covariates.values[time]})
    return pd.concat([rows.assign(name=name, est=each) for name, each in zip(_changing(model), found.T)]).sort_values(
        "x"
    )


def _nested(model: Model) -> Model:
    if not model.nesting:
        raise ModelError("this needs random effects or `level:` blocks", "Add some, as in `f ~ (1 + time | person)`.")
    return model


def _changing(model: Model) -> list[str]:
    """The level-1 factors, or without any the outcomes with random effects, on the scale of their predictors."""
    factors = [name for name in model.constructs if name not in model.shared]
    return factors or list(dict.fromkeys(link.target for link in model.links))


def _expected(model: Model, values: SlotValues, known: dict[str, np.ndarray]) -> np.ndarray:
    """[row, point, changing variable], with some variables at `known` values."""
    values = {slot: each for slot, each in values.items() if slot.target not in known}
    zeros = np.zeros_like(next(iter(values.values())))
    intercepts = [known.get(name, values.get(Slot("intercept", name), zeros)) for name in model.variables]
    means = linear_system(values, model.variables, {})[0] @ np.stack(intercepts, axis=-1)[..., None]
    return means[..., [model.variables.index(name) for name in _changing(model)], 0]
