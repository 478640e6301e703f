"""Estimates as DataFrames: the parameters, their implied values at given covariates, and standardised values."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import pandas as pd

from mnlfa_lang.compiler.build import is_linear
from mnlfa_lang.compiler.implied import SlotValues, linear_system, slot_values
from mnlfa_lang.compiler.parameters import Parameters
from mnlfa_lang.data.sample import Covariates
from mnlfa_lang.errors import ModelError, OptionError
from mnlfa_lang.estimation.solution import Estimates, Solution
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.ir import expression as algebra
from mnlfa_lang.ir.model import Model, Slot

LINK_VARIANCE = {"logit": math.pi**2 / 3, "probit": 1.0}


def reported_names(model: Model) -> list[str]:
    return [entry.name for entry in (*model.parameters, *model.formulas, *model.definitions)]  # type: ignore[attr-defined]


def reported_values(parameters: Parameters, vectors: np.ndarray) -> np.ndarray:
    """The rows, then the formulas (with their data at 0) and the definitions: [entry, point] to [name, point]."""
    values, zero = parameters.values(vectors), np.zeros(vectors.shape[1:])

    def leaf(node: algebra.Expr) -> np.ndarray:
        return values[parameters.labelled[node.name]] if node.op == "label" else zero

    model = parameters.model
    return np.array(
        [*values, *(algebra.evaluate(each.expression, leaf) + zero for each in (*model.formulas, *model.definitions))]
    )


def critical_value(level: float) -> float:
    if not 0 < level < 1:
        raise OptionError(f"the confidence level cannot be {level}", "Give a proportion, such as 0.95.")
    return NormalDist().inv_cdf((1 + level) / 2)


def _columns(found: Estimates, level: float, kinds: Sequence[str]) -> dict[str, np.ndarray]:
    """A variance's interval is built on the log scale and a correlation's on Fisher's z, so each stays in range."""
    est, se, kind = found.est, found.se, np.array(kinds)
    margin = critical_value(level) * se * np.array([[-1], [1]])
    with np.errstate(all="ignore"):
        z = np.where(se > 0, est / se, np.nan)
        limits = np.where((kind == "log") & (est > 0), est * np.exp(margin / est), est + margin)
        limits = np.where(kind == "z", np.tanh(np.arctanh(est) + margin / (1 - est**2)), limits)
    p = np.array([math.erfc(abs(value) / math.sqrt(2)) for value in z])
    return {"est": est, "se": se, "z": z, "p": p, "lower": limits[0], "upper": limits[1]}


def parameter_table(solution: Solution, level: float = 0.95) -> pd.DataFrame:
    model, parameters = solution.model, solution.parameters
    found = solution.estimate(lambda vectors: reported_values(parameters, vectors))
    rows, n_derived = model.parameters, len(model.formulas) + len(model.definitions)
    fixed = np.array([row.value is not None for row in rows] + [False] * n_derived)
    est = np.where(fixed, [row.value or 0.0 for row in rows] + [0.0] * n_derived, found.est)
    kinds = ["log" if row.slot in parameters.logged and not row.term else "" for row in rows] + [""] * n_derived
    names = reported_names(model)
    return pd.DataFrame(
        {
            "name": names,
            **_columns(found._replace(est=est, se=np.where(fixed, np.nan, found.se)), level, kinds),
            "free": [row.free is not None for row in rows] + [False] * n_derived,
            "label": [next(iter(row.labels), "") for row in rows] + [""] * n_derived,
        },
        index=names,
    )


def _slot_table(at: pd.DataFrame, names: list[str], found: Estimates, level: float, kinds: list[str]) -> pd.DataFrame:
    """`found` runs through the names for each row of `at` in turn."""
    table = pd.DataFrame({"name": names * len(at), **_columns(found, level, kinds * len(at))})
    covariates = at.iloc[np.repeat(np.arange(len(at)), len(names))].reset_index(drop=True)
    return pd.concat([covariates.rename(columns={name: f"{name}_" for name in table}), table], axis=1)


def _natural(values: SlotValues, model: Model) -> dict[str, tuple[np.ndarray, str]]:
    """By name, with the scale for its interval. A categorical item's shift is reported as its intercept."""
    found = {}
    logged = {slot for item in model.items for slot, extra in zip(item.extra_slots, item.extras) if extra.link == "log"}
    for slot, value in values.items():
        if slot.kind == "covariance":
            first, second = (values[Slot("variance", name)] for name in slot.variables)
            found[slot.parameter_name()] = (value * np.sqrt(first * second), "")
            found[slot.parameter_name("_").removesuffix("~_")] = (value, "z")
        else:
            found[slot.parameter_name()] = (value, "log" if slot.kind == "variance" or slot in logged else "")
    return found


def implied_table(solution: Solution, at: pd.DataFrame, covariates: Covariates, level: float) -> pd.DataFrame:
    def natural(vectors: np.ndarray) -> dict[str, tuple[np.ndarray, str]]:
        return _natural(slot_values(solution.parameters, covariates, vectors), solution.model)

    layout = natural(solution.vector[:, None])
    found = solution.estimate(
        lambda v: np.stack([value for value, _ in natural(v).values()], axis=1).reshape(-1, v.shape[1])
    )
    return _slot_table(at, list(layout), found, level, [kind for _, kind in layout.values()])


def _total_sd(model: Model, values: SlotValues, effects: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Each variable's SD. `effects` [..., variable, k] is a root of the covariance of the direct covariate effects.

    A binary or ordinal item has the SD of its latent response; other non-normal items keep their link's scale.
    """
    if any(slot.kind == "product" for slot in values):
        raise ModelError("a model with products of factors has no standardised solution", "Use `@std_lv` instead.")
    variables = [*model.factors, *(item.name for item in model.items)]
    noise = {item.name: LINK_VARIANCE[model.options.link] for item in model.items if item.traits.cumulative}
    total, covariance = linear_system(values, variables, noise)
    variances = np.einsum("...ii->...i", covariance) + (
        0.0 if effects is None else ((total @ effects) ** 2).sum(axis=-1)
    )
    sd = dict(zip(variables, np.sqrt(np.moveaxis(variances, -1, 0))))
    unscaled = (item.name for item in model.items if not (item.traits.cumulative or item.traits.in_response_units))
    return sd | {name: np.ones_like(sd[name]) for name in unscaled}


def _standardised(slot: Slot, value: np.ndarray, sd: dict[str, np.ndarray]) -> np.ndarray:
    if slot.kind == "covariance":
        return value
    source = sd[slot.sources[0]] if slot.kind in ("loading", "path") else 1.0
    return value * source / sd[slot.target] ** (2 if slot.kind == "variance" else 1)


def _standard_kind(slot: Slot | None, term: str = "") -> str:
    return "z" if slot and slot.kind == "covariance" and not term else ""


def standardised_at(solution: Solution, at: pd.DataFrame, covariates: Covariates, level: float) -> pd.DataFrame:
    """Each slot in the SDs of people with these covariate values."""
    model = solution.model

    def standardised(vectors: np.ndarray) -> np.ndarray:
        values = slot_values(solution.parameters, covariates, vectors)
        sd = _total_sd(model, values)
        return np.stack([_standardised(*entry, sd) for entry in values.items()], axis=1).reshape(-1, vectors.shape[1])

    names = [slot.parameter_name() for slot in model.slots]
    return _slot_table(
        at, names, solution.estimate(standardised), level, [_standard_kind(slot) for slot in model.slots]
    )


def standardised_overall(fitted: Fitted, level: float) -> pd.DataFrame:
    """lavaan's std.all: each parameter in the SDs of its whole group, over the covariates' distribution there."""
    solution, sample = fitted.solution, fitted.likelihood.sample
    model, parameters = solution.model, solution.parameters
    varying = any(row.slot and row.slot.kind != "intercept" and row.term for row in model.parameters)
    if varying or (model.formulas and not is_linear(fitted.likelihood)):
        example = ", ".join(f'"{covariate.name}": ...' for covariate in model.covariates)
        raise OptionError("this model's standardised values depend on the covariates", f"Pass at={{{example}}}.")
    variables = [*model.factors, *(item.name for item in model.items)]
    terms = {term.name: at for at, term in enumerate(model.terms)}
    design = sample.covariates.design([term.expression for term in model.terms])

    def standardised(vectors: np.ndarray) -> np.ndarray:
        natural, found = parameters.values(vectors), np.full((len(model.parameters), vectors.shape[1]), np.nan)
        for code, group in enumerate(model.groups):
            members = np.flatnonzero(sample.groups == code)
            share = sample.weights[members] / sample.weights[members].sum()
            root = np.linalg.qr(
                ((design[:, members] - design[:, members] @ share[:, None]) * np.sqrt(share)).T, mode="r"
            ).T
            rows = [(at, row, row.slot) for at, row in enumerate(model.parameters) if row.slot and row.group == group]
            effects = np.zeros((vectors.shape[1], len(variables), root.shape[1]))
            for at, row, slot in rows:
                if row.term:
                    effects[:, variables.index(slot.target)] += natural[at][:, None] * root[terms[row.term]]
            values = {
                slot: value[0]
                for slot, value in slot_values(parameters, sample.covariates.take(members[:1]), vectors).items()
            }
            sd = _total_sd(model, values, effects)
            for at, row, slot in rows:
                value = values[slot] if slot.kind == "covariance" else natural[at]
                found[at] = _standardised(slot, value, sd) * (
                    np.linalg.norm(root[terms[row.term]]) if row.term else 1.0
                )
        return found

    names, kinds = (
        [row.name for row in model.parameters],
        [_standard_kind(row.slot, row.term) for row in model.parameters],
    )
    return pd.DataFrame({"name": names, **_columns(solution.estimate(standardised), level, kinds)}, index=names)
