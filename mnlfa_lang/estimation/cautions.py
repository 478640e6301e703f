"""Diagnoses that come from how the search ended and from the size of the sample."""

from collections.abc import Iterator

import numpy as np

from mnlfa_lang.compiler import accuracy
from mnlfa_lang.compiler.likelihood import Likelihood
from mnlfa_lang.compiler.steepness import steepness
from mnlfa_lang.errors import Diagnosis, listing
from mnlfa_lang.estimation.constrained import Binding
from mnlfa_lang.estimation.degeneracy import in_few_clusters
from mnlfa_lang.estimation.search import Search
from mnlfa_lang.estimation.solution import Solution

MIN_CLUSTERS = 10
MIN_CLUSTERS_A_LEVEL = 5


def _runaway_remedy(likelihood: Likelihood, vector: np.ndarray) -> str:
    steep = [slot.parameter_name() for slot, size in steepness(likelihood, vector).items() if size > accuracy.RUNAWAY]
    remedy = "Bound it with upper() or lower(), or drop its DIF or the item."
    return f"{listing(steep)} is very large and may have no finite maximum. {remedy}" if steep else ""


def cautions(search: Search, solution: Solution, held: Binding) -> Iterator[Diagnosis]:
    likelihood, sample = search.likelihood, search.likelihood.sample
    if not solution.converged:
        cause = f"the optimiser stopped short of a maximum (steps taken: {search.iterations})"
        remedy = "Raise `@max_iterations`." if search.limit else "Simplify the model, or give starting values."
        if likelihood.structure.quadrature and not search.limit:
            remedy += " Thresholds may be crossing, or three or more correlations may need `@correlations positive`."
            remedy = _runaway_remedy(likelihood, solution.vector) or remedy
        yield Diagnosis("not converged", cause, remedy)
    if not search.accuracy.reached:
        cause = f"the log-likelihood may be off by {search.accuracy.error:.2g} with this integration"
        remedy = _runaway_remedy(likelihood, solution.vector) or "Raise `@nodes`."
        yield Diagnosis("inaccurate", cause, remedy, untrustworthy=not likelihood.model.options.nodes)
    if bounds := [each for at in held.which if not (each := likelihood.parameters.constraints[at]).equality]:
        cause = f"the estimates rest against {listing(bound.text for bound in bounds)}"
        remedy = "Standard errors treat it as an equality; tests do not allow for it."
        yield Diagnosis("at a boundary", cause, remedy, span=bounds[0].span, untrustworthy=False)
    if solution.n_parameters > sample.n_obs:
        cause = f"there are more parameters ({solution.n_parameters}) than rows ({sample.n_obs})"
        yield Diagnosis("too few rows", cause, "Simplify the model: its errors and tests do not hold.")
    if sample.clusters is not None and (count := int(sample.clusters.max()) + 1) <= max(
        solution.n_parameters, MIN_CLUSTERS - 1
    ):
        cause = f"there are {count} clusters for {solution.n_parameters} parameters"
        remedy = "Standard errors are too small with few clusters, and joint tests may not exist."
        yield Diagnosis("few clusters", cause, remedy, untrustworthy=count < MIN_CLUSTERS)
    if rare := min(in_few_clusters(sample, MIN_CLUSTERS_A_LEVEL), default=None):
        count, where = rare
        remedy = "Standard errors for that group or level are too small. Merge it with another."
        yield Diagnosis("few clusters", f"{where} in only {count} of the clusters", remedy, untrustworthy=count < 2)
