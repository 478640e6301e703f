"""The IR and a sample to a likelihood, with a start at which it is finite."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from mnlfa_lang.data.sample import Sample
from mnlfa_lang.engine.factory import likelihood_of
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.quadrature.plans import with_first_nodes
from mnlfa_lang.engine.runtime import memory
from mnlfa_lang.errors import DataError, ModelError, listing
from mnlfa_lang.estimation.initial_values import initial_values
from mnlfa_lang.estimation.nested.initial_values import nested_initial_values
from mnlfa_lang.estimation.start import start_vector
from mnlfa_lang.ir.model import Model


class Problem(NamedTuple):
    likelihood: Likelihood
    start: np.ndarray
    units: dict[str, float]


def build(model: Model, sample: Sample) -> Problem:
    if undecided := next((row for row in model.parameters if row.origin == "undecided"), None):
        cause = f"{undecided.name} could be a label or a crossing"
        raise ModelError(cause, "Lower the model with data.", undecided.span)
    if sample.clusters is not None and not sample.clusters.any():
        cause = (
            f"every row has the same {listing(model.options.cluster_columns)}, and one cluster gives no standard errors"
        )
        raise DataError(cause, "Remove `@cluster`, or name another column.")
    memory.require(memory.for_rows(model, sample))
    likelihood = with_first_nodes(likelihood_of(model, sample))
    memory.require(memory.for_information(likelihood))
    if sample.from_moments:
        _check_moments_suffice(likelihood)
    _check_inner_categories(model, sample)
    values, units = (nested_initial_values if model.nesting else initial_values)(model, sample)
    return Problem(likelihood, start_vector(likelihood, values), units)


def is_linear(likelihood: Likelihood) -> bool:
    """Whether each group's responses are normal, with one covariance matrix and means linear in the design."""
    group = likelihood.model.group.name if likelihood.model.group else None
    columns = zip(likelihood.coefficients.columns[1:], likelihood.linear_columns[1:])
    moves_means = all(linear or (column.op, column.name) == ("dummy", group) for column, linear in columns)
    return likelihood.closed_form and moves_means and not likelihood.model.nesting


def _check_moments_suffice(likelihood: Likelihood) -> None:
    model = likelihood.model
    if not is_linear(likelihood) or any(term.expression.op != "data" for term in model.terms) or model.options.robust:
        cause = "this model needs raw data, not summary statistics"
        remedy = "They serve continuous items, groups and plain regressions, with standard errors that are not robust."
        raise DataError(cause, remedy)


def _check_inner_categories(model: Model, sample: Sample) -> None:
    """Two free thresholds with no response between them would meet, where the likelihood has no derivatives."""
    uses = Counter(row.free for row in model.parameters)
    baselines = (row for row in model.parameters if not row.term and row.free is not None)
    loose = {(row.slot, row.group) for row in baselines if uses[row.free] == 1}
    for item, responses in zip(model.items, sample.responses):
        for code, group in enumerate(model.groups) if item.traits.cumulative and len(item.categories) > 2 else ():
            given = responses[(sample.groups == code) & ~np.isnan(responses)].astype(int)
            for empty in np.flatnonzero(np.bincount(given) == 0):
                if empty > given.min() and {(slot, group) for slot in item.extra_slots[empty - 1 : empty + 1]} <= loose:
                    where = f" in the group {group}" if group else ""
                    cause = f"nobody{where} chose the category {item.categories[empty]} of {item.name}"
                    remedy = "Merge it with a neighbour, or fix or tie the thresholds on either side of it."
                    raise DataError(cause, remedy)


def feasible_start(problem: Problem) -> np.ndarray:
    """Fixed values can clash with the starting values. Larger variances and weaker correlations make room for them."""
    likelihood, vector = problem.likelihood, problem.start.copy()
    parameters = likelihood.parameters
    for _ in range(12):
        if np.isfinite(likelihood.by_row(vector, reuse=True)).all():
            return vector
        vector = np.where(parameters.is_log, vector + 1, np.where(parameters.is_z, vector / 2, vector))
    remedy = (
        "Check that fixed and starting values give positive variances, correlations within 1 and ordered thresholds."
    )
    raise ModelError("the data have no finite likelihood under the model's fixed and starting values", remedy)
