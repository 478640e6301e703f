"""A model's priors, as one log-density of its vector."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.estimation.priors.correlations import CorrelationPrior, connected_covariances, is_joint
from mnlfa_lang.estimation.priors.densities import density_of
from mnlfa_lang.estimation.priors.objective import Marginals, Product, Shared
from mnlfa_lang.estimation.priors.units import StandardUnits
from mnlfa_lang.ir.graph import adjacency
from mnlfa_lang.ir.priors.distributions import DEFAULT, POWERS

# Of a Laplace prior's peak, as shares of its scale. Each maximum is the start for the next.
ROUNDINGS = (0.5, 0.1, 0.02, 0.004)


class ModelPrior(Product):
    """The density of the parameters as they are reported, or under `@estimator bayes` that of the vector itself.

    A `rounding` of 0 is exact. It leaves out a sparse prior, which the sampler has in its own coordinates.
    """

    def __init__(self, units: StandardUnits, rounding: float = ROUNDINGS[0]) -> None:
        self.units, self.parameters, self.rounding = units, units.parameters, rounding
        self.families = {row.prior.family for row in units.rows if row.prior}
        centred = units.centred()
        self._marginal, self._joint = self._marginals(centred), list(self._correlations(centred))
        super().__init__([self._marginal, *self._joint])

    @classmethod
    def of(cls, likelihood: Likelihood, units: Mapping[str, float]) -> ModelPrior | None:
        has_priors = likelihood.model.has_priors
        return cls(StandardUnits(likelihood.parameters, likelihood.sample, units)) if has_priors else None

    def gradients(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and gradients at [point, entry]."""
        values, gradients = self._marginal.gradients(vectors)
        for own_values, own_gradients in (part.gradients(vectors) for part in self._joint):
            values, gradients = values + own_values, gradients + own_gradients
        return values, gradients

    def for_errors(self) -> ModelPrior:
        """With the curvature that stands in for a Laplace prior's."""
        is_final = "laplace" in self.families and not self.parameters.model.options.sampled
        return ModelPrior(self.units, 0.0) if is_final else self

    def _marginals(self, centred: np.ndarray) -> Marginals:
        parameters, units = self.parameters, self.units
        priors = {
            entry: row.prior
            for entry, (at, row) in enumerate(zip(parameters.first_rows, units.rows))
            if row.prior and not is_joint(parameters, at) and (self.rounding or row.prior.family != "sparse")
        }
        sizes, origins = np.ones(len(priors)), np.zeros(len(priors))
        for at, (entry, prior) in enumerate(priors.items()):
            if prior.source == DEFAULT or prior.family == "sparse":
                sizes[at] = units.sizes[entry]
                origins[at] = units.log_variance(units.rows[entry]) if parameters.is_log[entry] else 0.0
            elif prior.source:
                sizes[at] = units.of_terms[entry]
        keys = ((prior, POWERS[prior.scale] * parameters.is_log[entry]) for entry, prior in priors.items())
        shared = [
            Shared(np.array(members), density_of(prior, self.rounding), power, parameters.model.options.sampled)
            for (prior, power), members in adjacency((key, at) for at, key in enumerate(keys)).items()
        ]
        return Marginals(centred[list(priors)] / sizes[:, None], origins, shared)

    def _correlations(self, centred: np.ndarray) -> Iterator[CorrelationPrior]:
        parameters, sizes = self.parameters, self.units.sizes
        leaders = {row.free: at for at, row in reversed(list(enumerate(parameters.rows))) if row.free is not None}
        standard = centred / sizes[:, None]
        for names, rows in connected_covariances(parameters):
            if own := [at for at in rows if at in leaders.values() and is_joint(parameters, at)]:
                yield CorrelationPrior(parameters, names, rows, own, standard, sizes, self.rounding)
