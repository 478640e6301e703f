"""Estimates as DataFrames: the parameters, and their implied values at given covariates."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from mnlfa_lang.compiler.implied import SlotValues, slot_values
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.data.covariates import Covariates
from mnlfa_lang.estimation.sampling.draws import mixing
from mnlfa_lang.estimation.solution import Estimates, Solution
from mnlfa_lang.ir import expression as algebra
from mnlfa_lang.ir.arguments import check_proportion
from mnlfa_lang.ir.model import Definition, Model, Slot


def reported_names(model: Model) -> list[str]:
    return [row.name for row in model.parameters] + [each.name for each in (*model.formulas, *model.definitions)]


def reported_values(parameters: Parameters, vectors: np.ndarray) -> np.ndarray:
    """The rows, then the formulas and the definitions: [entry, point] to [name, point]."""
    model, values = parameters.model, parameters.values(vectors)
    return np.array([*values, *derived_values(parameters, values, (*model.formulas, *model.definitions))])


def derived_values(parameters: Parameters, values: np.ndarray, derived: Iterable[Definition]) -> list[np.ndarray]:
    """From the rows' values, with any data at 0."""
    zero = np.zeros(values.shape[1:])

    def leaf(node: algebra.Expr) -> np.ndarray:
        return values[parameters.labelled[node.name]] if node.op == "label" else zero

    return [algebra.evaluate(each.expression, leaf) + zero for each in derived]


def critical_value(level: float, df: np.ndarray | float | None = None) -> Any:
    """Of the normal distribution, or of Student's t."""
    check_proportion("the confidence level", level, 0.95)
    if df is None:
        return NormalDist().inv_cdf((1 + level) / 2)
    from scipy.special import stdtrit

    return stdtrit(df, (1 + level) / 2)


def two_sided_p(z: np.ndarray, df: np.ndarray | None) -> np.ndarray:
    if df is None:
        return np.array([math.erfc(abs(value) / math.sqrt(2)) for value in z])
    from scipy.special import stdtr

    return 2 * stdtr(df, -np.abs(z))


def central_interval(draws: np.ndarray, level: float) -> np.ndarray:
    """[lower or upper, ...] of [..., draw]."""
    return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=-1)


def estimate_columns(found: Estimates, level: float, scales: Sequence[str]) -> dict[str, np.ndarray]:
    """An interval built on the scale "log" stays positive, and one on "z" keeps a correlation within 1.

    A "variance" is on the log scale until it cannot be told from 0. The upper limit would then explode, so it goes on
    in proportion to the margin.
    """
    est, se, scale = found.est, found.se, np.array(scales)
    margin = critical_value(level, found.df) * se * np.array([[-1], [1]])
    with np.errstate(all="ignore"):
        z = np.where((se > 0) & found.testable, est / se, np.nan)
        limits = np.where(np.isin(scale, ("log", "variance")) & (est > 0), est * np.exp(margin / est), est + margin)
        near_zero = (scale == "variance") & (margin[1] > est)
        limits = np.where(near_zero, np.maximum(est + np.expm1(1) * margin, 0.0), limits)
        limits = np.where(scale == "z", np.tanh(np.arctanh(est) + margin / (1 - est**2)), limits)
        if found.draws is not None:
            limits = np.where(np.isnan(se), np.nan, central_interval(found.draws, level))
    columns = {"est": est, "se": se, "z": z, "p": two_sided_p(z, found.df), "lower": limits[0], "upper": limits[1]}
    further = {"df": found.df, "fmi": found.fmi}
    return columns | {name: np.where(se > 0, each, np.nan) for name, each in further.items() if each is not None}


def parameter_table(solution: Solution, level: float = 0.95) -> pd.DataFrame:
    parameters, rows, names = solution.parameters, solution.model.parameters, reported_names(solution.model)
    n_derived = len(names) - len(rows)
    found = solution.estimate(lambda vectors: reported_values(parameters, vectors))
    for at, row in enumerate(rows):
        if row.value is not None:
            found.est[at], found.se[at] = row.value, np.nan
        elif row.slot in parameters.logged and not row.term and not 1e-150 < found.est[at] < 1e150:
            found.se[at] = np.nan  # its square is beyond floating point
    of_slot = _interval_scales(solution.model)
    scales = ["" if row.term else of_slot.get(row.slot, "") for row in rows] + [""] * n_derived
    columns = {
        "name": names,
        **estimate_columns(found, level, scales),
        "free": [row.free is not None for row in rows] + [False] * n_derived,
        "label": [row.labels[0] if row.labels else "" for row in rows] + [""] * n_derived,
    }
    if solution.sampling and solution.draws is not None:
        with np.errstate(all="ignore"):
            columns |= mixing(reported_values(parameters, solution.draws), solution.sampling.chains)._asdict()
    return pd.DataFrame(columns, index=names)


def covariance_table(solution: Solution) -> pd.DataFrame:
    free = [at for at, row in enumerate(solution.model.parameters) if row.free is not None]
    found = solution.estimate(lambda vectors: solution.parameters.values(vectors)[free])
    names, matrix = [solution.model.parameters[at].name for at in free], found.root @ found.root.T
    matrix[np.isnan(found.se)] = matrix[:, np.isnan(found.se)] = np.nan
    return pd.DataFrame(matrix, index=names, columns=names)


def implied_table(solution: Solution, at: pd.DataFrame, covariates: Covariates, level: float) -> pd.DataFrame:
    def by_name(vectors: np.ndarray) -> dict[str, tuple[np.ndarray, str]]:
        return _natural(slot_values(solution.parameters, covariates, vectors), solution.model)

    def stacked(vectors: np.ndarray) -> np.ndarray:
        return np.stack([value for value, _ in by_name(vectors).values()], axis=1).reshape(-1, vectors.shape[1])

    scales = {name: scale for name, (_, scale) in by_name(solution.vector[:, None]).items()}
    return slot_table(at, list(scales), solution.estimate(stacked), level, list(scales.values()))


def slot_table(at: pd.DataFrame, names: list[str], found: Estimates, level: float, scales: list[str]) -> pd.DataFrame:
    """`found` runs through the names for each row of `at` in turn."""
    return beside(at, {"name": names * len(at), **estimate_columns(found, level, scales * len(at))})


def beside(at: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Each row of covariates beside its equal share of the columns' rows."""
    table = pd.DataFrame(columns)
    covariates = at.iloc[np.repeat(np.arange(len(at)), len(table) // len(at))].reset_index(drop=True)
    return pd.concat([covariates.rename(columns={name: f"{name}_" for name in table}), table], axis=1)


def _interval_scales(model: Model) -> dict[Slot | None, str]:
    """A moderated variance can be vague far from the data without being near 0."""
    moderated = {row.slot for row in model.parameters if row.term or row.formula}
    return {slot: "log" if slot in moderated else "variance" for slot in model.logged_slots}


def _natural(values: SlotValues, model: Model) -> dict[str, tuple[np.ndarray, str]]:
    """By name, with the scale for its interval. A categorical item's shift is reported as its intercept."""
    found, scales = {}, _interval_scales(model)
    for slot, value in values.items():
        if slot.kind == "covariance":
            first, second = (values.get(Slot("variance", name), 1.0) for name in slot.variables)
            found[slot.parameter_name()] = (value * np.sqrt(first * second), "")
            found[left_side(slot)] = (value, "z")
        else:
            found[slot.parameter_name()] = (value, scales.get(slot, ""))
    return found


def left_side(slot: Slot) -> str:
    """What stands before `~` to moderate the slot, such as `cor(f,g)`."""
    return slot.parameter_name("term").removesuffix("~term")
