"""Diagnoses that come from how the optimiser ended and from the size of the sample."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mnlfa_lang.compiler.tuning import Difficulty
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.quadrature.difficulty import discriminations
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, caution, listing
from mnlfa_lang.estimation.diagnostics.degeneracy import in_few_clusters
from mnlfa_lang.estimation.diagnostics.restarted_ids import restarted_ids
from mnlfa_lang.estimation.optimizers.constrained import Binding
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.estimation.stages.state import FitState
from mnlfa_lang.estimation.tuning import Clusters, Rounds
from mnlfa_lang.ir.priors.classes import offer_prior
from mnlfa_lang.ir.priors.description import unused_priors


def _runaway_remedy(likelihood: Likelihood, vector: np.ndarray) -> str:
    sizes = discriminations(likelihood, vector)
    steep = [slot for slot, size in sizes.items() if size > Difficulty.runaway]
    names, model = listing(slot.parameter_name() for slot in steep), likelihood.model
    remedy = "Bound it with upper() or lower(), or drop its DIF or the item."
    remedy += offer_prior(model, (row for row in model.parameters if row.slot in steep))
    return f"{names} is very large and may have no finite maximum. {remedy}" if steep else ""


def cautions(state: FitState, solution: Solution, held: Binding) -> Iterator[Diagnosis]:
    likelihood, sample = state.likelihood, state.likelihood.sample
    if not solution.converged:
        cause = f"the optimiser stopped short of a maximum (steps taken: {state.iterations})"
        remedy = "Raise `@max_iterations`." if state.limit else "Simplify the model, or give starting values."
        if likelihood.structure.quadrature and not state.limit:
            remedy += " Thresholds may be crossing, or three or more correlations may need `@correlations positive`."
            remedy = _runaway_remedy(likelihood, solution.vector) or remedy
        yield Diagnosis(DiagnosisKind.NOT_CONVERGED, cause, remedy)
    if not state.accurate or state.se_error > Rounds.se_error:
        cause = f"the log-likelihood may be off by {state.error:.2g} with this integration"
        if state.accurate:
            cause = f"the largest standard errors may be off by {state.se_error:.0%} with this integration"
        remedy = _runaway_remedy(likelihood, solution.vector) or "Raise `@nodes`."
        if sample.modelled:
            remedy += (
                f" If the missing {listing(sample.modelled)} is the cause, drop the rows that lack several covariates."
            )
        yield Diagnosis(DiagnosisKind.INACCURATE, cause, remedy, untrustworthy=not likelihood.model.options.nodes)
    if bounds := [each for at in held.which if not (each := likelihood.parameters.constraints[at]).equality]:
        cause = f"the estimates rest against {listing(bound.text for bound in bounds)}"
        remedy = "Standard errors treat it as an equality; tests do not allow for it."
        yield Diagnosis(DiagnosisKind.AT_A_BOUNDARY, cause, remedy, span=bounds[0].span, untrustworthy=False)
    yield from unused_priors(solution.model)
    if solution.n_parameters > sample.n_obs and not solution.model.has_priors:
        cause = f"there are more parameters ({solution.n_parameters}) than rows ({sample.n_obs})"
        yield Diagnosis(DiagnosisKind.TOO_FEW_ROWS, cause, "Simplify the model: its errors and tests do not hold.")
    count = 0 if sample.clusters is None else int(sample.clusters.max()) + 1
    cause = f"there are {count} clusters for {solution.n_parameters} parameters"
    if sample.design_df and sample.is_clustered:
        count = int(sample.design_df) + 1
        cause = f"the design has {sample.design_df:g} degrees of freedom for {solution.n_parameters} parameters"
    if count and (count <= solution.n_parameters or count < Clusters.in_all):
        remedy = "Standard errors are too small with few clusters, and joint tests may not exist."
        yield Diagnosis(DiagnosisKind.FEW_CLUSTERS, cause, remedy, untrustworthy=count < Clusters.in_all)
    if rare := min(in_few_clusters(sample, Clusters.in_a_level), default=None):
        count, where = rare
        cause = f"{where} in only {count} of the clusters"
        remedy = "Standard errors for that group or level are too small. Merge it with another."
        yield Diagnosis(DiagnosisKind.FEW_CLUSTERS, cause, remedy, untrustworthy=count < 2)
    if sample.strata and (lone := sample.strata.lone):
        which = f"the strata {listing(lone)} have" if len(lone) > 1 else f"the stratum {lone[0]} has"
        cause = f"{which} only one {'cluster' if sample.is_clustered else 'row'}"
        remedy = "It is compared with the whole sample's mean, which errs towards larger standard errors. "
        remedy += "Merge it with a similar stratum. If it was certain to be drawn, make its own parts the clusters."
        yield caution(DiagnosisKind.LONE_CLUSTERS, cause, remedy)
    yield from restarted_ids(sample, solution.model.options.cluster_columns)
    if sample.drawn_from:
        yield from restarted_ids(sample.drawn_from, solution.model.options.person_columns, "@one_row_per {} {}")
    if (nesting := solution.model.nesting) and sample.units is not None:
        yield from restarted_ids(replace(sample, clusters=sample.units), (nesting.unit,), "(... | {}:{})")
        if (count := len(np.unique(sample.units))) < Clusters.units and not solution.model.options.sampled:
            cause = f"there are only {count} units of {nesting.unit}"
            remedy = "Level-2 variances, and the errors of what units differ in, are too small with so few."
            yield caution(DiagnosisKind.FEW_CLUSTERS, cause, remedy)
