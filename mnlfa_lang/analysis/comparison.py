"""The likelihood-ratio test of two fits, of which either may have been saved without its data."""

from dataclasses import replace

import numpy as np

from mnlfa_lang.analysis.record import Record
from mnlfa_lang.data.sample import Sample, conditioned_on
from mnlfa_lang.engine.quadrature import plans
from mnlfa_lang.errors import DataError
from mnlfa_lang.estimation.geometry import geometry
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.inference.comparison import likelihood_ratio
from mnlfa_lang.inference.designs.pooled_tests import pooled_chi_squares, pooled_ratio
from mnlfa_lang.inference.statistics import Test
from mnlfa_lang.ir.priors.assignment import refuse_priors

ROWS_FOR_NESTING = 2000
SAME_RATIO = 0.01


def compare_records(first: Record, second: Record, scaling: str) -> Test:
    for each in (first, second):
        each.solution.refuse_two_step("`compare`", "Use `wald` on the larger model.")
        refuse_priors(each.model, "a likelihood-ratio test")
    if first.solution.n_imputations or second.solution.n_imputations:
        return compare_pooled(first, second, scaling)
    if first.has_data and second.has_data:
        return likelihood_ratio(first.fitted, second.fitted, scaling)
    return _compare_saved(first, second, scaling)


def compare_pooled(first: Record, second: Record, scaling: str, known_nested: bool = False) -> Test:
    """The imputations' own tests show whether there can be one, and give its scaling."""
    small, large = sorted((first.solution, second.solution), key=lambda each: each.n_parameters)
    if small.n_imputations != large.n_imputations:
        raise DataError("the fits differ in their imputations", "Fit both to the same ones.")
    tests: list[Test] = []
    for one, other in zip(first.imputations, second.imputations):
        tests.append(likelihood_ratio(one.fitted, other.fitted, scaling, known_nested or bool(tests), may_refit=False))
    tests = tests or [_compare_saved(first, second, scaling)]
    if failed := next((each for each in tests if np.isnan(each.p)), None):
        return failed
    if not (small.trustworthy and large.trustworthy) or small.stacked_loglik is None or large.stacked_loglik is None:
        return replace(tests[0], chisq=np.nan, p=np.nan, note="A fit could not be pooled. Mend it first.")
    ratios = 2 * (large.loglik - small.loglik), 2 * (large.stacked_loglik - small.stacked_loglik)
    if abs(np.mean([each.chisq * each.scaling_factor for each in tests]) - ratios[0]) > SAME_RATIO:
        return pooled_chi_squares(tests)  # they had to refit, under one model of the missing covariates
    factor = float(np.mean([each.scaling_factor for each in tests]))
    test = pooled_ratio(*ratios, tests[0].df, large.n_imputations, factor, large.design_df)
    return replace(test, note=max(each.note for each in tests))


def _compare_saved(first: Record, second: Record, scaling: str) -> Test:
    """Nesting is a fact about the models, so simulated rows show it as well as the real ones."""
    if first.fingerprint != second.fingerprint:
        cause = "the fits differ in their items, rows, weights, clusters, kind of errors or model of missing covariates"
        raise DataError(cause, "Fit both to the same responses, with the same options.")
    small, large = sorted((first, second), key=lambda each: each.solution.n_parameters)
    if scaling == "2010" or not set(conditioned_on(small.model)) <= set(conditioned_on(large.model)):
        raise DataError("this comparison needs the data, which a saved fit does not hold", "Compare the models.")
    sample = large.simulated_sample(ROWS_FOR_NESTING)
    responses = sample.by_item(large.model)

    def stand_in(each: Record) -> Fitted:
        own: Sample = replace(sample, responses=np.array([responses[item.name] for item in each.model.items]))
        likelihood = plans.with_shared_grid(each.integration.likelihood(each.model, own))
        basis = geometry(likelihood, each.solution.vector, each.units).basis
        return Fitted(each.solution, likelihood, each.units, basis, None)

    return likelihood_ratio(stand_in(small), stand_in(large), "2001" if scaling == "auto" else scaling, may_refit=False)
