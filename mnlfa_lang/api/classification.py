"""Classification accuracy, from a fit or from typed parameter values."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.classification.composite import Composite, Implied
from mnlfa_lang.analysis.classification.design import Comparison
from mnlfa_lang.analysis.classification.indices import INDICES, Accuracy, accuracies
from mnlfa_lang.analysis.classification.support import check_structure, check_values
from mnlfa_lang.analysis.classification.weights import (
    Key,
    each_factor_alone,
    item_keys,
    measured_factors,
    without_each_item,
)
from mnlfa_lang.analysis.impact import check_linked
from mnlfa_lang.api.selection import Groups, is_number, named_numbers, read_groups, typed_values
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.errors import Diagnosis, FitWarning, ModelError, OptionError, listing, located
from mnlfa_lang.inference.tables import critical_value
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.reading import ModelText
from mnlfa_lang.results.classification import MODELS, Classification
from mnlfa_lang.results.fit import Fit
from mnlfa_lang.syntax.tree import Tree

Weights = Mapping[str, float] | None
CONSTANT = 1e-9  # a smaller standard error is the rounding of a constant


def classify(
    fit: Fit | ModelText,
    by: str | None = None,
    *,
    select: float | None = None,
    cut: float | None = None,
    factor_weights: Weights = None,
    item_weights: Weights = None,
    mixing: str | Mapping[Any, float] | None = None,
    reference_group: Any = None,
    at: Sequence[float] | None = None,
    drop_items: bool = False,
    each_factor: bool = False,
    level: float | None = 0.95,
    data: Any = None,
    values: Weights = None,
    **options: Any,
) -> Classification:
    """How well a weighted sum of the items selects by a weighted sum of the factors, in each group of `by`.

    Give the proportion to `select`, or the `cut` score. A continuous `by` gives curves through the values `at`.
    `drop_items` and `each_factor` add the test without each item, and each factor alone; `level=None` skips intervals.
    In place of a fit, pass a model whose values are all written in it or given in `values`, with any covariates in
    `data`.
    """
    _check_rule(select, cut)
    critical = np.nan if level is None else critical_value(level)
    solution = fit._solution if isinstance(fit, Fit) else None
    if isinstance(fit, Fit):
        if data is not None or values is not None or options:
            cause = f"classify takes no {listing(options) or 'data or values'} with a fit"
            raise OptionError(cause, "A fit has its own data, values and options. See help(mnlfa.classify).")
        parameters, vector, population = fit._solution.parameters, fit._solution.vector, fit._population
    elif isinstance(fit, str | os.PathLike | Tree):
        parameters, vector, population = typed_values(fit, data, values, options)
    else:
        raise OptionError(f"classify cannot take a {type(fit).__name__}", "Pass a fit, or a model with its values.")
    model = parameters.model
    if solution is None or (solution.root is None or not solution.root.size):
        level = None
    with located(model.source), computing():
        if not measured_factors(model):
            raise ModelError("the model has no factor to select by", "Add one, as in `f =~ y1 + y2 + y3`.")
        if solution:
            check_linked(model)
        groups = read_groups(model, population, by, reference_group, mixing, at)
        check_values(parameters, population.covariates, vector)
        implied = Implied(parameters, population.covariates, vector[:, None])
        weights = _factor_weights(model, factor_weights)
        keys = item_keys(model, implied, population.weights, list(weights))
        given = {} if item_weights is None else named_numbers(item_weights, _item_names(model), "item_weights", "item")
        composite = _composite(model, weights, keys, given)
        tests = {("full", ""): composite}
        if drop_items:
            tests |= {("without", name): each for name, each in without_each_item(composite).items()}
        if each_factor:
            tests |= {("alone", name): each for name, each in each_factor_alone(composite, keys).items()}
        uncertain = solution if solution and (level or solution.flat.size) else None
        found = accuracies(parameters, vector, uncertain, groups.comparison, list(tests.values()), cut, select)
    diagnoses = [*_reversed(keys, given), *_extrapolated(groups.comparison)]
    result = Classification(
        by=groups.comparison.by,
        reference_group=groups.names[groups.comparison.reference],
        groups=_groups_table(groups),
        factor_weights=_factors_table(composite, implied, population.weights),
        item_weights=pd.Series(composite.item_weights, name="weight").rename_axis("name"),
        estimates=pd.concat(
            [_estimates(test, each, groups, critical) for test, each in zip(tests, found)], ignore_index=True
        ),
        all_cuts=pd.DataFrame([row for test, each in zip(tests, found) for row in _cuts(test, each)]),
        distributions=_distributions(found[0], groups),
        discrete=found[0].outcomes[0].score.discrete,
        level=level,
        trustworthy=solution is None or solution.trustworthy,
        diagnoses=(*(solution.diagnoses if solution else ()), *diagnoses),
        _inputs=fit._inputs if isinstance(fit, Fit) else (model.source.path, model.options.data, *_paths(data)),
    )
    for diagnosis in result.diagnoses:
        if diagnosis.untrustworthy or diagnosis in diagnoses:
            warnings.warn(diagnosis.render(model.source), FitWarning, stacklevel=2)
    return result


def _check_rule(select: Any, cut: Any) -> None:
    if (select is None) == (cut is None):
        raise OptionError(
            "classify needs one rule of selection", "Give either `select`, a proportion, or `cut`, a score."
        )
    if select is not None and not (is_number(select) and 0 < select < 1):
        raise OptionError(f"the proportion selected cannot be {select}", "Give one between 0 and 1, such as 0.25.")
    if cut is not None and not is_number(cut):
        raise OptionError(f"the cut score cannot be {cut}", "Give a finite number.")


def _paths(data: Any) -> list[str | os.PathLike[str]]:
    return [data] if isinstance(data, str | os.PathLike) else []


def _item_names(model: Model) -> list[str]:
    return [item.name for item in model.items]


def _factor_weights(model: Model, given: Weights) -> dict[str, float]:
    if given is None:
        return dict.fromkeys(measured_factors(model), 1.0)
    weights = named_numbers(given, list(model.factors), "factor_weights", "factor")
    if not any(weights.values()):
        raise OptionError("every factor's weight is 0", "Give at least one factor a weight.")
    return {name: weights[name] for name in model.factors if weights.get(name)}


def _composite(model: Model, weights: dict[str, float], keys: dict[str, Key], given: dict[str, float]) -> Composite:
    by_item = {name: weights[key.factor] for name, key in keys.items()} | given
    composite = Composite(model, weights, {name: by_item[name] for name in _item_names(model) if by_item.get(name)})
    if not composite.item_weights:
        raise OptionError("every item's weight is 0", "Give weights to the items that are summed.")
    check_structure(composite)
    return composite


def _reversed(keys: dict[str, Key], given: dict[str, float]) -> list[Diagnosis]:
    names = [name for name, key in keys.items() if key.loading < 0 and name not in given]
    cause = f"the score's slope is negative for {listing(names)}, so the default weight counts against the factor"
    remedy = "If they are reverse-keyed, give them weights of the opposite sign, in `item_weights` or --item-weights."
    return [Diagnosis("reversed items", cause, remedy, untrustworthy=False)] if names else []


def _extrapolated(comparison: Comparison) -> list[Diagnosis]:
    if comparison.mixing is not None or comparison.by is None:
        return []
    seen, margin = comparison.population.distinct(comparison.by), comparison.population.sd(comparison.by)
    far = [f"{value:g}" for value in comparison.values if not seen[0] - margin <= value <= seen[-1] + margin]
    cause = f"{comparison.by} = {listing(far)} is far outside the data, from about {seen[0]:g} to {seen[-1]:g}"
    return [Diagnosis("extrapolation", cause, "Check the covariate's units.", untrustworthy=False)] if far else []


def _groups_table(groups: Groups) -> pd.DataFrame:
    comparison = groups.comparison
    column = {"value": comparison.values} if comparison.mixing is None else {"mixing": comparison.mixing}
    return pd.DataFrame({"name": groups.names, **column}, index=groups.names).iloc[groups.shown]


def _factors_table(composite: Composite, implied: Implied, shares: np.ndarray) -> pd.DataFrame:
    """With each factor's mean and SD over everyone, which state the scale that its weight applies on."""
    names = list(composite.factor_weights)
    used = [composite.model.factors.index(name) for name in names]
    means, variances = implied.mean[:, 0, used], implied.covariance[:, 0, used, used]
    mean = shares @ means
    columns = {"weight": list(composite.factor_weights.values()), "mean": mean}
    return pd.DataFrame({"name": names, **columns, "sd": np.sqrt(shares @ (variances + (means - mean) ** 2))}, names)


def _estimates(test: tuple[str, str], found: Accuracy, groups: Groups, critical: float) -> pd.DataFrame:
    """Intervals are built on the logit of a proportion and the logarithm of the adverse impact ratio."""
    from scipy.special import expit, logit

    names = [groups.names[at] for at in groups.shown]
    keys = {"model": [*MODELS, "difference"], "factors": ["own", "reference"], "name": names, "index": INDICES}
    frame = pd.MultiIndex.from_product(list(keys.values()), names=list(keys)).to_frame(index=False)
    est, se = (each[:, :, groups.shown].ravel() for each in (found.est, found.se))
    se = np.where(np.isnan(est) | np.isnan(critical), np.nan, np.where(se < CONSTANT, 0.0, se))
    margin = critical * se * np.array([[-1], [1]])
    with np.errstate(all="ignore"):
        limits = expit(logit(est) + margin / (est * (1 - est)))
        limits = np.where(frame["index"] == "adverse_impact", est * np.exp(margin / est), limits)
    limits = np.where((frame["model"] == "difference") | (se == 0), est + margin, limits)
    frame = frame.assign(est=est, se=se, lower=limits[0], upper=limits[1])
    return pd.concat([pd.DataFrame({"test": test[0], "part": test[1]}, frame.index), frame], axis=1)


def _cuts(test: tuple[str, str], found: Accuracy) -> list[dict[str, Any]]:
    return [
        {
            "test": test[0],
            "part": test[1],
            "model": model,
            "cut": outcome.cut.score,
            "latent_cut": outcome.latent_cut,
            "proportion_selected": outcome.cut.proportion,
        }
        for model, outcome in zip(MODELS, found.outcomes)
    ]


def _distributions(found: Accuracy, groups: Groups) -> pd.DataFrame:
    index = pd.MultiIndex.from_product([MODELS, [groups.names[at] for at in groups.shown]], names=["model", "name"])
    moments = np.vstack([outcome.ellipses()[groups.shown] for outcome in found.outcomes])
    columns = ["latent_mean", "score_mean", "latent_sd", "score_sd", "correlation"]
    return pd.DataFrame(moments, index, columns).reset_index()
