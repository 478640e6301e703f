"""The Fit."""

import itertools
import math
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mnlfa_lang.api.front import read
from mnlfa_lang.compiler.program import Program
from mnlfa_lang.compiler.runtime import computing
from mnlfa_lang.data.binding import bind
from mnlfa_lang.data.sample import Covariates, check_terms, conditioned_on, make_sample, read_covariates
from mnlfa_lang.data.table import Table
from mnlfa_lang.errors import DataError, Diagnosis, OptionError, listing, suggest
from mnlfa_lang.estimation import tables
from mnlfa_lang.estimation.bootstrap import Bootstrap, bootstrap
from mnlfa_lang.estimation.comparison import Test
from mnlfa_lang.estimation.indices import fit_indices
from mnlfa_lang.estimation.score_tests import score_tests, usual_additions
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.estimation.wald import wald_test
from mnlfa_lang.ir.model import Model
from mnlfa_lang.report.summary import Summary, summarise

At = Mapping[str, Any] | pd.DataFrame | None


def json_ready(value: Any) -> Any:
    """Plain Python values, with None for an undefined number."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, Mapping):
        return {key: json_ready(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(entry) for entry in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)) else value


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
        names, known = [self.model.parameters[at].name for at in free], found.se * 0
        return pd.DataFrame(found.root @ found.root.T + known + known[:, None], index=names, columns=names)

    @cached_property
    def indices(self) -> dict[str, float]:
        """AIC, BIC and sample-adjusted BIC, and where a saturated model exists the chi-square and its indices."""
        with computing():
            return {
                name: value if isinstance(value, int) else float(value)
                for name, value in fit_indices(self._fitted).items()
            }

    @cached_property
    def program(self) -> Program:
        """The log-likelihood as JAX functions, on the fit's nodes and starting at its estimates."""
        return Program(self._fitted.likelihood, self._solution.vector.copy())

    def summary(self) -> Summary:
        sample, model = self._fitted.likelihood.sample, self.model
        lost = sample.n_given - len(sample.rows)
        rows = [
            f"{self.n_obs} from summary statistics"
            if sample.from_moments
            else f"{self.n_obs} used, {lost or 'none'} dropped"
        ]
        rows[0] += f" ({', '.join(f'{count} with {reason}' for reason, count in self.dropped.items())})" * bool(lost)
        if missing := int(np.isnan(sample.responses).sum()):
            rows.append(
                f"{missing} responses missing ({missing / sample.responses.size:.1%}), handled by full information"
            )
        if model.group:
            sizes = np.bincount(sample.groups, sample.weights, len(model.groups))
            rows.append(
                f"by {model.group.name}: "
                + ", ".join(f"{group} ({size:.0f})" for group, size in zip(model.groups, sizes))
            )
        if sample.clusters is not None:
            rows.append(f"in {sample.clusters.max() + 1} clusters")
        return summarise(self._solution, self.parameters, self.indices, rows)

    def to_dict(self) -> dict[str, Any]:
        """What `mnlfa fit --format json` prints."""
        solution = self._solution
        return json_ready({
            "converged": self.converged,
            "trustworthy": self.trustworthy,
            "loglik": self.loglik,
            "n_parameters": self.n_parameters,
            "n_obs": self.n_obs,
            "dropped": self.dropped,
            "items": [{"name": item.name, "family": item.family, "categories": item.categories} for item in self.model.items],
            "integration": {"method": solution.integration, "error": solution.integration_error},
            "fit": self.indices,
            "parameters": self.parameters,
            "diagnoses": [{"name": each.kind, "cause": each.cause, "remedy": each.remedy} for each in self.diagnoses],
        })  # fmt: skip

    def implied(self, at: At = None, level: float = 0.95, **values: Any) -> pd.DataFrame:
        """Every intercept, loading, variance and correlation at the given covariate values, with intervals.

        Give a DataFrame of rows, or values by covariate, of which every combination is taken.
        """
        return tables.implied_table(self._solution, *self._at(at, values), level)

    def standardized(self, at: At = None, level: float = 0.95, **values: Any) -> pd.DataFrame:
        """Standardised estimates for people with the given covariate values, or without any, lavaan's `std.all`."""
        if at is None and not values:
            return tables.standardised_overall(self._fitted, level)
        return tables.standardised_at(self._solution, *self._at(at, values), level)

    def wald(self, *hypotheses: str | Iterable[str]) -> Test:
        """The joint Wald test that named parameters are 0, and that equations such as `a == b` hold."""
        return wald_test(
            self._solution, [text for each in hypotheses for text in ([each] if isinstance(each, str) else each)]
        )

    def score_tests(self, add: str | None = None) -> pd.DataFrame:
        """Modification indices with expected changes (`epc`): for the parameters that `add` declares, or the usual ones."""
        likelihood = self._fitted.likelihood
        if add is None:
            larger, sample = usual_additions(self.model, likelihood.structure.closed_form), likelihood.sample
        else:
            tree, declared = read(f"{self.model.source.text}\n{add}", self._options)
            larger, _ = bind(tree, self._table, declared)
            sample = make_sample(larger, self._table)
            same_variables = (larger.factors, set(larger.items)) == (self.model.factors, set(self.model.items))
            if not same_variables or not np.array_equal(sample.rows, likelihood.sample.rows):
                remedy = "Add only parameters among the same items and factors, on covariates that no used row lacks."
                raise DataError("the additions change the items, the factors or the rows", remedy)
        with computing():
            return score_tests(self._fitted, larger, sample, only_new=add is not None)

    def bootstrap(
        self, replications: int = 1000, seed: int | None = None, level: float = 0.95, executor: Executor | None = None
    ) -> Bootstrap:
        """Refit to resampled clusters, or rows where there are none, for percentile intervals."""
        return bootstrap(self._fitted, replications, seed, level, executor)

    def _at(self, at: At, values: dict[str, Any]) -> tuple[pd.DataFrame, Covariates]:
        """A categorical covariate or group that is not given takes each of its levels."""
        needed = {each.name: each.levels for each in conditioned_on(self.model)}
        frame = (
            at[[name for name in at.columns if name in needed]]
            if isinstance(at, pd.DataFrame)
            else pd.DataFrame(index=[0])
        )
        values = values if isinstance(at, pd.DataFrame) else {**(at or {}), **values}
        for name in values.keys() - needed:
            raise OptionError(f"{name} is not a covariate of the model", suggest(name, needed, "covariates"))
        values |= {name: levels for name, levels in needed.items() if levels and name not in {*values, *frame}}
        if lacking := [name for name in needed if name not in {*values, *frame}]:
            raise OptionError(f"no value is given for {listing(lacking)}", f"Pass each, as in {lacking[0]}=[0, 1].")
        if values:
            grid = itertools.product(*(np.atleast_1d(value).tolist() for value in values.values()))
            frame = frame.drop(columns=list(values), errors="ignore").merge(
                pd.DataFrame(grid, columns=list(values)), how="cross"
            )
        table = Table(frame)
        covariates = read_covariates(self.model, table)
        if not len(frame) or any(np.isnan(column).any() for column in covariates.values.values()):
            raise DataError("a covariate's value is missing", "Give a value for every covariate in every row.")
        check_terms(self.model, covariates, table)
        return frame, covariates
