"""The Fit."""

from collections.abc import Iterable
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.population import Population, describe_population
from mnlfa_lang.api.covariates import At, covariate_rows
from mnlfa_lang.api.front import read
from mnlfa_lang.compiler.program import Program
from mnlfa_lang.compiler.runtime import computing
from mnlfa_lang.data.binding import bind
from mnlfa_lang.data.sample import Sample, make_sample
from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import DataError, Diagnosis, OptionError, Source
from mnlfa_lang.estimation import tables
from mnlfa_lang.estimation.bootstrap import Bootstrap, bootstrap
from mnlfa_lang.estimation.comparison import Test
from mnlfa_lang.estimation.indices import fit_indices
from mnlfa_lang.estimation.score_tests import score_tests, usual_additions
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.estimation.standardized import standardised_at, standardised_overall
from mnlfa_lang.estimation.wald import wald_test
from mnlfa_lang.ir.model import Model
from mnlfa_lang.report.export import json_ready
from mnlfa_lang.report.summary import Summary, summarise
from mnlfa_lang.syntax.parser import parse
from mnlfa_lang.syntax.tree import Tree


def extended(source: Source, text: str) -> Tree:
    """The model with further statements, still read as if from its own file."""
    tree = parse(f"{source.text}\n{text}")
    return Tree(tree.statements, tree.comments, Source(tree.source.text, source.path))


class Fit:
    """A fitted model. Look at `trustworthy` and `diagnoses` before the estimates."""

    def __init__(self, fitted: Fitted, table: Table, options: dict[str, Any]) -> None:
        self._fitted, self._table, self._options = fitted, table, options
        self._solution = solution = fitted.solution
        self.model: Model = solution.model
        self.loglik: float = solution.loglik
        self.converged: bool = solution.converged
        self.trustworthy: bool = solution.trustworthy
        self.diagnoses: tuple[Diagnosis, ...] = solution.diagnoses
        self.n_obs: int = solution.n_obs
        self.n_parameters: int = solution.n_parameters
        self.dropped: dict[str, int] = dict(fitted.likelihood.sample.dropped)
        self.vector: np.ndarray = solution.vector.copy()

    def __repr__(self) -> str:
        status = "; ".join(dict.fromkeys(each.kind for each in self.diagnoses)) or "converged"
        return f"<Fit: {self.n_obs} rows, {self.n_parameters} parameters, log-likelihood {self.loglik:.3f}, {status}>"

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Every parameter with its standard error, z, p and 95% interval, indexed by name."""
        return self.estimates()

    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """`parameters`, with intervals at another level."""
        return tables.parameter_table(self._solution, level)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The sampling covariance matrix of the free parameters, on their reported scales."""
        free = [at for at, row in enumerate(self.model.parameters) if row.free is not None]
        found = self._solution.estimate(lambda vectors: self._solution.parameters.values(vectors)[free])
        names, matrix, unknown = (
            [self.model.parameters[at].name for at in free],
            found.root @ found.root.T,
            np.isnan(found.se),
        )
        matrix[unknown] = matrix[:, unknown] = np.nan
        return pd.DataFrame(matrix, index=names, columns=names)

    @cached_property
    def indices(self) -> dict[str, float]:
        """AIC, BIC and sample-adjusted BIC, and where a saturated model exists the chi-square and its indices."""
        with computing():
            indices = fit_indices(self._fitted)
        return {name: value if isinstance(value, int) else float(value) for name, value in indices.items()}

    @cached_property
    def program(self) -> Program:
        """The log-likelihood as JAX functions, on the fit's nodes and starting at its estimates."""
        return Program(self._fitted.likelihood, self._solution.vector.copy())

    def summary(self) -> Summary:
        """The data, the fit, and each baseline beside its covariate effects, as text."""
        return summarise(self._solution, self._fitted.likelihood.sample, self.parameters, self.indices)

    def to_dict(self) -> dict[str, Any]:
        """What `mnlfa fit --format json` prints."""
        solution = self._solution
        items = [{"name": item.name, "family": item.family, "categories": item.categories} for item in self.model.items]
        return json_ready({
            "converged": self.converged,
            "trustworthy": self.trustworthy,
            "loglik": self.loglik,
            "n_parameters": self.n_parameters,
            "n_obs": self.n_obs,
            "dropped": self.dropped,
            "items": items,
            "integration": {"method": solution.integration, "error": solution.integration_error},
            "fit": self.indices,
            "parameters": self.parameters,
            "diagnoses": [{"name": each.kind, "cause": each.cause, "remedy": each.remedy} for each in self.diagnoses],
        })  # fmt: skip

    def implied(self, at: At = None, level: float = 0.95, **values: Any) -> pd.DataFrame:
        """Every intercept, loading, variance and correlation at the given covariate values, with intervals.

        Give a DataFrame of rows, or values by covariate, of which every combination is taken.
        """
        return tables.implied_table(self._solution, *covariate_rows(self.model, at, values), level)

    def standardized(self, at: At = None, level: float = 0.95, **values: Any) -> pd.DataFrame:
        """Standardised estimates for people with the given covariate values, or without any, lavaan's `std.all`."""
        if at is None and not values:
            return standardised_overall(self._fitted, level)
        return standardised_at(self._solution, *covariate_rows(self.model, at, values), level)

    def wald(self, *hypotheses: str | Iterable[str]) -> Test:
        """The joint Wald test that named parameters are 0, and that equations such as `a == b` hold."""
        texts: list[str] = []
        for each in hypotheses:
            texts += map(str, each) if isinstance(each, Iterable) and not isinstance(each, str) else [str(each)]
        return wald_test(self._solution, texts)

    def score_tests(self, add: str | None = None) -> pd.DataFrame:
        """Modification indices with expected changes (`epc`): for what `add` declares, or for the usual candidates."""
        likelihood = self._fitted.likelihood
        larger, sample = (usual_additions(likelihood), likelihood.sample) if add is None else self._with(add)
        with computing():
            return score_tests(self._fitted, larger, sample, only_new=add is not None)

    def bootstrap(
        self, replications: int = 1000, seed: int | None = None, level: float = 0.95, executor: Executor | None = None
    ) -> Bootstrap:
        """Refit to resampled clusters, or rows where there are none, for percentile intervals."""
        with computing():  # outermost, so that an executor's threads cannot leave BLAS on one thread
            return bootstrap(self._fitted, replications, seed, level, executor)

    @cached_property
    def _population(self) -> Population:
        sample = self._fitted.likelihood.sample
        return describe_population(sample.covariates, sample.weights)

    def _with(self, additions: str) -> tuple[Model, Sample]:
        tree, declared = read(extended(self.model.source, additions), self._options)
        design = ("group", "se", "cluster", "weights", "link", "correlations")
        if any(getattr(declared.options, name) != getattr(self.model.options, name) for name in design):
            remedy = "Add only statements, to a fit that was given its options in the model or in `fit`."
            raise OptionError("the additions change the groups, the links or the kind of errors", remedy)
        larger, _ = bind(tree, self._table, declared)
        sample = make_sample(larger, self._table)
        same_variables = (larger.factors, set(larger.items)) == (self.model.factors, set(self.model.items))
        if not same_variables or not np.array_equal(sample.rows, self._fitted.likelihood.sample.rows):
            remedy = "Add only parameters among the same items and factors, on covariates that no used row lacks."
            raise DataError("the additions change the items, the factors or the rows", remedy)
        return larger, sample
