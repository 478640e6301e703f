"""Information criteria, and where a saturated model exists the chi-square test and the indices built on it."""

import math

import numpy as np

from mnlfa_lang.compiler.build import is_linear
from mnlfa_lang.compiler.implied import linear_system, slot_values
from mnlfa_lang.estimation.saturated import Normal, Unrestricted
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.ir.model import Slot

MAX_SCALED_VARIABLES = 100  # the saturated model's information grows with the fourth power


def chi_square_p(statistic: float, df: float) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(df, max(statistic, 0.0))) if df > 0 else math.nan


def fit_indices(fitted: Fitted) -> dict[str, float]:
    solution = fitted.solution
    deviance, count, n = -2 * solution.loglik, solution.n_parameters, solution.n_obs
    indices = {
        "aic": deviance + 2 * count,
        "bic": deviance + count * math.log(n),
        "sabic": deviance + count * math.log((n + 2) / 24),
    }
    comparable = is_linear(fitted.likelihood) and solution.converged and not solution.flat.size
    return indices | (_against_saturated(fitted) if comparable else {})


def _against_saturated(fitted: Fitted) -> dict[str, float]:
    solution, likelihood = fitted.solution, fitted.likelihood
    sample, n = likelihood.sample, solution.n_obs
    logliks, counts, traces, srmr, complete = np.zeros(2), np.zeros(2, int), np.zeros(2), 0.0, True
    for code in range(len(solution.model.groups)):
        members = np.flatnonzero(sample.groups == code)
        group = Unrestricted(likelihood.persons.take(members)) if len(members) else None
        if not group or not (saturated := group.saturated()):
            return {}
        for at, fit in enumerate([saturated, group.baseline()]):
            logliks[at] += group.loglik(fit)
            counts[at] += len(group.pairs(saturated=not at)[0])
            scalable = solution.robust_trace is not None and group.n_items + len(group.gram) <= MAX_SCALED_VARIABLES
            traces[at] += group.robust_trace(fit, not at, sample, members) if scalable else np.nan
        srmr += _srmr(group, saturated, _implied(fitted, group, members)) * group.n / n
        complete &= group.complete
    df, baseline_df = int(counts[0]) - solution.n_parameters, int(counts[0] - counts[1])
    if df < 0:
        return {}
    chisq, baseline = max(2 * (logliks[0] - solution.loglik), 0.0), 2 * (logliks[0] - logliks[1])
    per_group = n / len(solution.model.groups)
    indices = {
        "chisq": chisq,
        "df": df,
        "p": chi_square_p(chisq, df),
        "baseline_chisq": baseline,
        "baseline_df": baseline_df,
    }
    indices |= _incremental(chisq, df, baseline, baseline_df) | _rmsea(chisq, df, per_group) | {"srmr": srmr}
    if solution.robust_trace is None or not df or not baseline_df:
        return indices
    factor, baseline_factor = (traces[0] - solution.robust_trace) / df, (traces[0] - traces[1]) / baseline_df
    if not (factor > 0 and baseline_factor > 0):
        return indices
    scaled = {"chisq": chisq / factor, "p": chi_square_p(chisq / factor, df)}
    scaled |= _incremental(chisq / factor, df, baseline / baseline_factor, baseline_df)
    scaled |= _rmsea(chisq, factor * df, per_group)
    indices |= {f"{name}_scaled": value for name, value in scaled.items()}
    indices |= {"scaling_factor": factor, "baseline_scaling_factor": baseline_factor}
    if complete:  # with missing responses these need a further correction
        robust = _incremental(chisq, factor * df, baseline, baseline_factor * baseline_df)
        robust["tli"] = 1 - (chisq - factor * df) / df / ((baseline - baseline_factor * baseline_df) / baseline_df)
        robust |= _rmsea(chisq / factor, df, per_group / factor)
        indices |= {f"{name}_robust": value for name, value in robust.items()}
    return indices


def _incremental(chisq: float, df: float, baseline: float, baseline_df: float) -> dict[str, float]:
    excess, worst = max(chisq - df, 0.0), max(chisq - df, baseline - baseline_df, 0.0)
    tli = 1 - (chisq / df - 1) / (baseline / baseline_df - 1) if df and baseline_df and baseline != baseline_df else 1.0
    return {"cfi": 1 - excess / worst if worst else 1.0, "tli": tli}


def _rmsea(chisq: float, df: float, n: float) -> dict[str, float]:
    """With its 90% interval."""
    from scipy.special import chdtr, chndtrinc

    def limit(probability: float) -> float:
        return float(chndtrinc(chisq, df, probability)) if df and chdtr(df, chisq) > probability else 0.0

    excesses = {"rmsea": max(chisq - df, 0.0), "rmsea_lower": limit(0.95), "rmsea_upper": limit(0.05)}
    return {name: math.sqrt(excess / (n * df)) if df else 0.0 for name, excess in excesses.items()}


def _implied(fitted: Fitted, group: Unrestricted, members: np.ndarray) -> Normal:
    solution, likelihood = fitted.solution, fitted.likelihood
    model, places = solution.model, likelihood.layout.places
    variables = [*(model.items[at].name for at in likelihood.layout.response_order), *model.factors]
    values = slot_values(solution.parameters, likelihood.sample.covariates.take(members[:1]), solution.vector[:, None])
    total, covariance = (each[0, 0, : group.n_items] for each in linear_system(values, variables, {}))
    intercepts = likelihood.coefficients.at(solution.vector).matrix[
        [places[Slot("intercept", name)][0][0] for name in variables]
    ]
    cross = group.persons.design * group.persons.weights @ likelihood.persons.design[:, members].T / group.n
    return Normal(total @ intercepts @ np.linalg.solve(group.gram, cross).T, covariance[:, : group.n_items])


def _srmr(group: Unrestricted, saturated: Normal, implied: Normal) -> float:
    """As lavaan counts it: over the means and covariances of the responses and the covariates together."""

    def moments(fit: Normal) -> tuple[np.ndarray, np.ndarray]:
        with_design = fit.coefficients[:, 1:] @ group.gram[1:, 1:]
        return np.hstack([fit.coefficients[:, :1], with_design]), fit.covariance + with_design @ fit.coefficients[
            :, 1:
        ].T

    (first, second), (implied_first, implied_second) = moments(saturated), moments(implied)
    sd, size = np.sqrt(np.diag(second))[:, None], group.n_items + len(group.gram) - 1
    squares = (((first - implied_first) / sd) ** 2).sum() + (np.triu((second - implied_second) / sd / sd.T) ** 2).sum()
    return math.sqrt(squares / (size * (size + 3) / 2))
