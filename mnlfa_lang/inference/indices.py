"""Information criteria, and where a saturated model exists the chi-square test and the indices built on it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mnlfa_lang.compiler.implied import linear_system, slot_values
from mnlfa_lang.estimation.problem import is_linear
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.inference.saturated import Normal, Unrestricted
from mnlfa_lang.inference.statistics import chi_square_p, design_p
from mnlfa_lang.ir.expression import ONE
from mnlfa_lang.ir.model import Model, Slot

MAX_SCALED_VARIABLES = 100  # the saturated model's information grows with the fourth power


def conditions_on_items(model: Model) -> bool:
    """Whether a response is also in the design, as `y1` is in `y2 ~ y1^2`."""
    return bool({item.name for item in model.items} & {covariate.name for covariate in model.covariates})


def information_criteria(solution: Solution) -> dict[str, float]:
    deviance, count, n = -2 * solution.loglik, solution.n_parameters, solution.n_obs
    return {
        "aic": deviance + 2 * count,
        "bic": deviance + count * math.log(n),
        "sabic": deviance + count * math.log((n + 2) / 24),
    }


def fit_indices(fitted: Fitted) -> dict[str, float]:
    """With priors there are none: each takes the likelihood at its maximum, and counts every parameter as free."""
    if fitted.solution.model.has_priors:
        return {}
    solution = fitted.solution
    indices = information_criteria(solution)
    nested = is_linear(fitted.likelihood) and not conditions_on_items(solution.model)
    comparable = nested and solution.converged and not (solution.flat.size or solution.first_step)
    return indices | (_against_saturated(fitted) if comparable else {})


class _Reference(NamedTuple):
    """The saturated or the baseline model, in one group or summed over them."""

    loglik: float
    n_parameters: float
    robust_trace: float  # NaN where there is none


def _against_saturated(fitted: Fitted) -> dict[str, float]:
    solution, likelihood = fitted.solution, fitted.likelihood
    sample, n_groups = likelihood.sample, len(solution.model.groups)
    # The likelihood's own design leaves out a term whose effects are all 0, and those zeros are part of what is tested.
    design = sample.covariates.design([ONE, *(term.expression for term in solution.model.terms)])
    persons = likelihood.persons._replace(design=design)
    by_group, srmr, implied_in = [], 0.0, _implied(fitted)
    for code in range(n_groups):
        members = np.flatnonzero(sample.groups == code)
        rows = persons.take(members)
        given = ~np.isnan(rows.responses).all(axis=1)  # an item that a group never got has no moments there
        group = Unrestricted(rows._replace(responses=rows.responses[given])) if len(members) else None
        if not group or not (moments := group.saturated()):
            return {}
        by_group.append(_references(fitted, group, members, moments))
        implied = implied_in(group, members, np.flatnonzero(given))
        srmr += _srmr(group, moments, implied) * group.n / solution.n_obs
    saturated, baseline = (_Reference(*totals) for totals in np.sum(by_group, axis=0))
    df = int(saturated.n_parameters) - solution.n_parameters
    if df < 0:
        return {}
    baseline_df = int(saturated.n_parameters - baseline.n_parameters)
    statistics = {
        "chisq": max(2 * (saturated.loglik - solution.loglik), 0.0),
        "df": df,
        "baseline_chisq": 2 * (saturated.loglik - baseline.loglik),
        "baseline_df": baseline_df,
        "srmr": srmr,
    }
    if solution.robust_trace is not None and df and baseline_df:
        statistics["scaling_factor"] = (saturated.robust_trace - solution.robust_trace) / df
        statistics["baseline_scaling_factor"] = (saturated.robust_trace - baseline.robust_trace) / baseline_df
    return from_chi_squares(statistics, solution, complete=not np.isnan(sample.responses).any())


def from_chi_squares(statistics: dict[str, float], solution: Solution, complete: bool) -> dict[str, float]:
    """With missing responses the robust indices would need a further correction, so they need `complete` ones."""
    chisq, df, baseline, baseline_df = (statistics[name] for name in ("chisq", "df", "baseline_chisq", "baseline_df"))
    per_group = solution.n_obs / len(solution.model.groups)
    indices = {
        "chisq": chisq,
        "df": df,
        "p": chi_square_p(chisq, df),
        "baseline_chisq": baseline,
        "baseline_df": baseline_df,
        **_incremental(chisq, df, baseline, baseline_df),
        **rmsea_with_interval(chisq, df, per_group),
        "srmr": statistics["srmr"],
    }
    factors = {name: statistics.get(name, math.nan) for name in ("scaling_factor", "baseline_scaling_factor")}
    if not all(factor > 0 for factor in factors.values()):
        return indices
    indices |= factors
    indices |= _scaled(indices, per_group, solution.design_df)
    return indices | (_robust(indices, per_group) if complete else {})


def _references(fitted: Fitted, group: Unrestricted, members: np.ndarray, moments: Normal) -> list[_Reference]:
    scalable = fitted.solution.robust_trace is not None and group.n_items + len(group.gram) <= MAX_SCALED_VARIABLES
    return [
        _Reference(
            group.loglik(fit),
            len(group.pairs(saturated)[0]),
            group.robust_trace(fit, saturated, fitted.likelihood.sample, members) if scalable else np.nan,
        )
        for fit, saturated in ((moments, True), (group.baseline(), False))
    ]


def _scaled(plain: dict[str, float], n: float, design_df: float | None) -> dict[str, float]:
    """The usual formulas on the scaled statistics."""
    df, factor = plain["df"], plain["scaling_factor"]
    chisq, baseline = plain["chisq"] / factor, plain["baseline_chisq"] / plain["baseline_scaling_factor"]
    found = {"chisq": chisq, "p": design_p(chisq, df, design_df and df * design_df)}
    found |= _incremental(chisq, df, baseline, plain["baseline_df"])
    found |= rmsea_with_interval(plain["chisq"], factor * df, n)
    return {f"{name}_scaled": value for name, value in found.items()}


def _robust(plain: dict[str, float], n: float) -> dict[str, float]:
    """Brosseau-Liard and Savalei's estimates of the population indices."""
    chisq, df, baseline, baseline_df = (plain[name] for name in ("chisq", "df", "baseline_chisq", "baseline_df"))
    factor = plain["scaling_factor"]
    expected, baseline_expected = factor * df, plain["baseline_scaling_factor"] * baseline_df
    found = {
        "cfi": _incremental(chisq, expected, baseline, baseline_expected)["cfi"],
        "tli": 1 - ((chisq - expected) / df) / ((baseline - baseline_expected) / baseline_df),
        **rmsea_with_interval(chisq / factor, df, n / factor),
    }
    return {f"{name}_robust": value for name, value in found.items()}


def _incremental(chisq: float, df: float, baseline: float, baseline_df: float) -> dict[str, float]:
    excess, worst = max(chisq - df, 0.0), max(chisq - df, baseline - baseline_df, 0.0)
    tli = 1 - (chisq / df - 1) / (baseline / baseline_df - 1) if df and baseline_df and baseline != baseline_df else 1.0
    return {"cfi": 1 - excess / worst if worst else 1.0, "tli": tli}


def rmsea_with_interval(chisq: float, df: float, n: float) -> dict[str, float]:
    """With its 90% interval."""
    from scipy.special import chdtr, chndtrinc

    def limit(probability: float) -> float:
        return float(chndtrinc(chisq, df, probability)) if df and chdtr(df, chisq) > probability else 0.0

    excesses = {"rmsea": max(chisq - df, 0.0), "rmsea_lower": limit(0.95), "rmsea_upper": limit(0.05)}
    return {name: math.sqrt(excess / (n * df)) if df else 0.0 for name, excess in excesses.items()}


def _implied(fitted: Fitted) -> Callable[[Unrestricted, np.ndarray, np.ndarray], Normal]:
    """From a group, its rows and the items that it was given to the model's moments there."""
    solution, likelihood, sample = fitted.solution, fitted.likelihood, fitted.likelihood.sample
    model, places = solution.model, likelihood.layout.places
    variables = [*(model.items[at].name for at in likelihood.layout.response_order), *model.factors]
    firsts = np.unique(sample.groups, return_index=True)[1]
    values = slot_values(solution.parameters, sample.covariates.take(firsts), solution.vector[:, None])
    systems = linear_system(values, variables, {})
    intercept_rows = [places[Slot("intercept", name)][0][0] for name in variables]
    intercepts = likelihood.coefficients.at(solution.vector).matrix[intercept_rows]

    def in_group(group: Unrestricted, members: np.ndarray, given: np.ndarray) -> Normal:
        total, covariance = (
            each[np.searchsorted(sample.groups[firsts], sample.groups[members[0]]), 0, given] for each in systems
        )
        # The model's design columns, as combinations of the group's independent ones.
        cross = group.persons.design * group.persons.weights @ likelihood.persons.design[:, members].T / group.n
        return Normal(total @ intercepts @ np.linalg.solve(group.gram, cross).T, covariance[:, given])

    return in_group


def _srmr(group: Unrestricted, saturated: Normal, implied: Normal) -> float:
    """As lavaan counts it: over the means and covariances of the responses and the covariates together."""

    def moments(fit: Normal) -> tuple[np.ndarray, np.ndarray]:
        means, slopes = fit.coefficients[:, :1], fit.coefficients[:, 1:]
        with_design = slopes @ group.gram[1:, 1:]
        return np.hstack([means, with_design]), fit.covariance + with_design @ slopes.T

    (first, second), (implied_first, implied_second) = moments(saturated), moments(implied)
    sd, size = np.sqrt(np.diag(second))[:, None], group.n_items + len(group.gram) - 1
    squares = (((first - implied_first) / sd) ** 2).sum() + (np.triu((second - implied_second) / sd / sd.T) ** 2).sum()
    return math.sqrt(squares / (size * (size + 3) / 2))
