"""The Fit."""

import os
import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pandas as pd

from mnlfa_lang.analysis.additions import with_additions
from mnlfa_lang.analysis.covariate_rows import At, covariate_rows
from mnlfa_lang.analysis.dif.score_shifts import ScoreShifts
from mnlfa_lang.analysis.implications import Implications
from mnlfa_lang.analysis.levels import variance_components
from mnlfa_lang.analysis.posterior_draws import draws_table, inference_data
from mnlfa_lang.analysis.record import Record
from mnlfa_lang.analysis.scoring.drawn_parameters import with_drawn_parameters
from mnlfa_lang.analysis.scoring.score_table import ScoreMethod, check_method, reading_options, score_table
from mnlfa_lang.data.binding import load_table
from mnlfa_lang.data.table import Table
from mnlfa_lang.engine.program import Program
from mnlfa_lang.engine.quadrature.accuracy import for_any_rows
from mnlfa_lang.engine.runtime.host import as_guest
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.errors import DataError, Diagnosis, FitWarning
from mnlfa_lang.inference import tables
from mnlfa_lang.inference.bootstrap import Bootstrap, bootstrap
from mnlfa_lang.inference.designs.pooled_tables import pooled_score_tests
from mnlfa_lang.inference.score_tests import score_tests, usual_additions
from mnlfa_lang.inference.standardized import standardised_at, standardised_overall
from mnlfa_lang.inference.statistics import Test
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.priors.description import describe_priors
from mnlfa_lang.keywords import ReadingOptions
from mnlfa_lang.output import Inputs, write_text
from mnlfa_lang.report.export import json_ready
from mnlfa_lang.report.fixed_text import fixed_text
from mnlfa_lang.report.sampling import sampling_record
from mnlfa_lang.report.summary import Summary, summarise
from mnlfa_lang.report.tabular import Tabular
from mnlfa_lang.results.saved import encode

if TYPE_CHECKING:
    from mnlfa_lang.results.dif import Dif
    from mnlfa_lang.results.dif_along import DifAlong
    from mnlfa_lang.results.overall_fit import OverallFit
    from mnlfa_lang.results.plotting import Plots

FilePath = str | os.PathLike[str]


class Fit(Tabular):
    """A fitted model, from `fit` or `load`. Look at `trustworthy` and `diagnoses` before the estimates.

    Attributes
    ----------
    trustworthy
        Whether it converged, with no diagnosis that puts its numbers in doubt.
    converged
        Whether the optimiser reached a maximum.
    diagnoses
        What is wrong with it, each with a cause and a remedy.
    loglik
        The log-likelihood at the estimates. It never includes a prior.
    n_obs
        The number of rows that were used.
    n_parameters
        The number of free parameters.
    model
        The IR.
    vector
        The estimates as `program` takes them.
    record
        The internal object behind all these. It can change in any release.

    Examples
    --------
    >>> fit = mnlfa.fit("visual =~ x1..x3; visual ~ age + male; x3 ~ male", "examples/holzinger.csv")
    >>> fit
    <Fit: 301 rows, 12 parameters, log-likelihood -1351.687, converged>
    """

    def __init__(self, record: Record) -> None:
        self.record, solution = record, record.solution
        self.model: Model = solution.model
        self.loglik: float = solution.loglik
        self.converged: bool = solution.converged
        self.trustworthy: bool = solution.trustworthy
        self.diagnoses: tuple[Diagnosis, ...] = solution.diagnoses
        self.n_obs: int = solution.n_obs
        self.n_parameters: int = solution.n_parameters
        self.vector: np.ndarray = solution.vector.copy()

    def __repr__(self) -> str:
        status = "; ".join(dict.fromkeys(each.kind for each in self.diagnoses)) or "converged"
        return f"<Fit: {self.n_obs} rows, {self.n_parameters} parameters, log-likelihood {self.loglik:.3f}, {status}>"

    @property
    def dropped(self) -> dict[str, int]:
        """The number of rows left out, by reason."""
        return dict(self.record.counts.dropped)

    @property
    def imputations(self) -> tuple["Fit", ...]:
        """The fit to each imputation or plausible value. There are none if the data had none, or it was saved."""
        return tuple(map(Fit, self.record.imputations))

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Every parameter with its standard error, z, p and 95% interval, indexed by name."""
        return self.record.parameters

    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """`parameters`, with intervals at another level.

        Parameters
        ----------
        level
            The confidence level of the intervals.

        Returns
        -------
        pandas.DataFrame
            By name: `name`, `est`, `se`, `z`, `p`, `lower`, `upper`, `free` and `label`. With strata, replicate
            weights or imputations, `p` and the interval are from Student's t on `df`. Imputations add `fmi`, the
            fraction of missing information. A sampled fit has its posterior's median, SD and quantiles, and adds
            `rhat`, `ess_bulk` and `ess_tail`.
        """
        return tables.parameter_table(self.record.solution, level)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The sampling covariance matrix of the free parameters, on their reported scales."""
        return tables.covariance_table(self.record.solution)

    @cached_property
    def indices(self) -> dict[str, float]:
        """AIC, BIC and sample-adjusted BIC, and where a saturated model exists the chi-square and its indices.

        A fit with priors has none.
        """
        return dict(self.record.indices)

    @cached_property
    def program(self) -> Program:
        """The log-likelihood as JAX functions, on the fit's nodes and starting at its estimates."""
        self.record.refuse_pooled("`program`")
        with as_guest(), computing():
            likelihood = for_any_rows(self.record.fitted.likelihood, self.record.solution.vector)
        return Program(likelihood, self.record.solution.vector.copy())

    @property
    def draws(self) -> pd.DataFrame:
        """Under `@estimator bayes`, the draws of every parameter that is not fixed, by `chain` and `draw`."""
        return draws_table(self.record.solution)

    def to_arviz(self, log_likelihood: bool = True) -> Any:
        """The draws of `@estimator bayes` for ArviZ's plots, summaries and LOO.

        Parameters
        ----------
        log_likelihood
            Whether to add each row's log-likelihood at each draw, with the factors integrated out, or with random
            effects each unit's. A fit that was saved, or made from summary statistics, has none.

        Returns
        -------
        xarray.DataTree
            The groups `posterior`, `sample_stats` and `log_likelihood`. With ArviZ 0.x it is an `InferenceData`.
        """
        return inference_data(self.record, log_likelihood)

    def summary(self) -> Summary:
        """The data, the fit, and each baseline beside its covariate effects.

        Returns
        -------
        str
            It shows as itself at a prompt and in a notebook.
        """
        components = self.variance_components() if self.model.nesting and self.trustworthy else None
        return summarise(self.record.solution, self.record.counts, self.parameters, self.indices, components)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables "Parameters" and "Fit".

        Returns
        -------
        dict of str to pandas.DataFrame
        """
        indices = {"n_obs": self.n_obs, "n_parameters": self.n_parameters, "loglik": self.loglik, **self.indices}
        fit = pd.DataFrame({"name": list(indices), "value": pd.Series(list(indices.values()), dtype=object)})
        return {"Parameters": self.parameters, "Fit": fit}

    def to_dict(self) -> dict[str, Any]:
        """What `mnlfa fit --format json` prints.

        Returns
        -------
        dict
        """
        solution = self.record.solution
        items = [{"name": item.name, "family": item.family, "categories": item.categories} for item in self.model.items]
        names = ("converged", "trustworthy", "loglik", "n_parameters", "n_obs", "dropped")
        return json_ready({
            **{name: getattr(self, name) for name in names},
            **{name: value for name in ("design_df", "n_imputations") if (value := getattr(solution, name))},
            "items": items,
            "integration": {"method": solution.integration, "error": solution.integration_error},
            **({"priors": describe_priors(self.model)} if self.model.has_priors else {}),
            **({"sampling": sampling_record(solution)} if solution.sampling else {}),
            "fit": self.indices,
            "parameters": self.parameters,
            "diagnoses": [each.record(self.model.source) for each in self.diagnoses],
        })  # fmt: skip

    def implied(self, at: At = None, level: float = 0.95, **values: Any) -> pd.DataFrame:
        """Every intercept, loading, variance and correlation at given covariate values.

        Parameters
        ----------
        at
            Covariate values: a DataFrame of rows, or a mapping like `**values`.
        level
            The confidence level of the intervals.
        **values
            Values by covariate, as in `male=[0, 1], age=2`, of which every combination is taken. A categorical
            covariate that is left out takes each level.

        Returns
        -------
        pandas.DataFrame
            A row for each of them at each combination of values, with its standard error and interval.

        Examples
        --------
        >>> fit = mnlfa.fit("visual =~ x1..x3; visual ~ age + male; x3 ~ male", "examples/holzinger.csv")
        >>> implied = fit.implied(male=[0, 1], age=0)
        >>> implied[implied["name"] == "x3~1"]["est"].round(2).tolist()
        [2.06, 2.2]
        """
        return tables.implied_table(self.record.solution, *covariate_rows(self.model, at, values), level)

    def standardized(self, at: At = None, level: float = 0.95, **values: Any) -> pd.DataFrame:
        """Standardised estimates for people with given covariate values, or without any, lavaan's `std.all`.

        Parameters
        ----------
        at
            Covariate values: a DataFrame of rows, or a mapping like `**values`.
        level
            The confidence level of the intervals.
        **values
            Values by covariate, as in `male=[0, 1], age=2`, of which every combination is taken. A categorical
            covariate that is left out takes each level.

        Returns
        -------
        pandas.DataFrame
            Each estimate with its standard error and interval.
        """
        if not (isinstance(at, pd.DataFrame) or at or values):
            fits = [each.fitted for each in self.record.each_fit()]
            return standardised_overall(self.record.solution, fits, level)
        return standardised_at(self.record.solution, *covariate_rows(self.model, at, values), level)

    def impact(self, at: At = None, level: float = 0.95, **values: Any) -> pd.DataFrame:
        """The factors' means, SDs and correlations at covariate values.

        Parameters
        ----------
        at
            Covariate values: a DataFrame of rows, or a mapping like `**values`.
        level
            The confidence level of the intervals.
        **values
            Values by covariate, as in `male=[0, 1], age=2`, of which every combination is taken. A categorical
            covariate that is left out takes each level. A numeric one takes its mean, or both its values if it has two.

        Returns
        -------
        pandas.DataFrame
            A row for each of them at each combination of values, with its interval.
        """
        return Implications(self.record).impact(at, level, values)

    def variance_components(self, at: At = None, level: float = 0.95, **values: Any) -> pd.DataFrame:
        """With random effects or `level:` blocks, each variable's variance between and within units.

        Parameters
        ----------
        at
            Covariate values: a DataFrame of rows, or a mapping like `**values`.
        level
            The confidence level of the intervals.
        **values
            Values by covariate, as in `male=[0, 1], age=2`, of which every combination is taken. Without any, the
            variances are averaged over the fitted rows.

        Returns
        -------
        pandas.DataFrame
            `between`, `within` and the share between (`icc`) for each factor and item, given the covariates, with
            intervals. A binary or ordinal item's are those of its latent response.
        """
        given = isinstance(at, pd.DataFrame) or at or values
        rows = Implications(self.record).rows(at, values) if given else None
        return variance_components(self.record.solution, self.record.population, rows, level)

    def reliability(self, at: At = None, **values: Any) -> pd.DataFrame:
        """Each factor's marginal reliability among people with the given covariate values.

        Parameters
        ----------
        at
            Covariate values: a DataFrame of rows, or a mapping like `**values`.
        **values
            Values by covariate, as in `male=[0, 1], age=2`, of which every combination is taken. A categorical
            covariate that is left out takes each level. A numeric one takes its mean, or both its values if it has two.

        Returns
        -------
        pandas.DataFrame
            The `reliability` of each factor (`name`) at each combination of values.
        """
        return Implications(self.record).reliability(at, values)

    def information(self, at: At = None, **values: Any) -> pd.DataFrame:
        """The test information along each factor, at covariate values.

        Parameters
        ----------
        at
            Covariate values: a DataFrame of rows, or a mapping like `**values`.
        **values
            Values by covariate, as in `male=[0, 1], age=2`, of which every combination is taken. A categorical
            covariate that is left out takes each level. A numeric one takes its mean, or both its values if it has two.

        Returns
        -------
        pandas.DataFrame
            The `information` at each `value` of each factor (`name`), over 3 SDs each way.
        """
        return Implications(self.record).information(at, values)

    def effect_sizes(self) -> pd.DataFrame:
        """How far the model's DIF moves the expected scores on each item, each factor's items and the whole test.

        Returns
        -------
        pandas.DataFrame
            The `signed` and `unsigned` differences and `d_macs`, for each contrast of a covariate with DIF.
        """
        return Implications(self.record).effect_sizes()

    def score_shifts(self) -> pd.DataFrame:
        """How far the scores move, in their SDs, when the model is refitted without its DIF.

        Returns
        -------
        pandas.DataFrame
            For each factor and set of `people`: `mean_change`, `mean_size`, `largest` and `share_over_0.2`.

        Raises
        ------
        ModelError
            If the model has no DIF, or the refit does not converge.
        """
        return ScoreShifts(self.record).sizes()

    def residuals(self, by: str | None = None) -> pd.DataFrame:
        """Observed against implied item means and covariances.

        Parameters
        ----------
        by
            A covariate, in whose bins they are taken; by default they are over everyone.

        Returns
        -------
        pandas.DataFrame
            The `observed` and `implied` value of each moment, with a `z` that is only a guide.
        """
        return self.record.residuals(by)

    def overall_fit(self) -> "OverallFit":
        """Test the whole model, by the items' residual means and cross-products and their relation to the covariates.

        Returns
        -------
        OverallFit
            A chi-square test, the RMSEA with its interval, the SRMSR, and the items and pairs that fit worst.

        Raises
        ------
        DataError
            If the fit has no raw data: it was saved, or made from summary statistics.
        ModelError
            If it is not trustworthy, or has a part that the test does not take, which the message names.
        """
        from mnlfa_lang.results.overall_fit import overall_fit

        self.record.refuse_pooled("`overall_fit`")
        return overall_fit(self.record.fitted, self._inputs)

    def dif_along(self, covariate: str, adjust: Literal["bh", "holm"] = "bh", alpha: float = 0.05) -> "DifAlong":
        """Test each item for a change of any shape along an ordered covariate, from this fit's scores.

        Parameters
        ----------
        covariate
            A column of the data, which the model need not have: numbers, or ordered categories.
        adjust
            "bh" (Benjamini and Hochberg) or "holm", for the number of items.
        alpha
            An item is flagged if its adjusted p is below this.

        Returns
        -------
        DifAlong
            Each item's test and where its largest change lies, with a `plot`.

        Raises
        ------
        DataError
            If the fit has no raw data, or the covariate has no order or does not vary.
        ModelError
            If the fit is not trustworthy, or has no factor with items.
        """
        from mnlfa_lang.results.dif_along import dif_along

        self.record.refuse_pooled("`dif_along`")
        return dif_along(self.record.fitted, self.record.table, covariate, adjust, alpha, self._inputs)

    def scores(
        self,
        data: Any = None,
        method: ScoreMethod = "eap",
        draws: int | None = None,
        seed: int | None = None,
        draw_parameters: bool = False,
        **options: Unpack[ReadingOptions],
    ) -> pd.DataFrame:
        """Score people on the factors, given their responses and covariates.

        Parameters
        ----------
        data
            New rows, as a table or a file's path. By default the fitted data.
        method
            "eap" for the posterior mean and SD, "map" for the mode, or "plausible" for draws from the posterior. "ml"
            (maximum likelihood) and "wle" (Warm's weighted likelihood) use no prior, and score the factors with items.
        draws
            The number of plausible values for each factor: by default 5, or one from each imputation.
        seed
            The same seed gives the same draws.
        draw_parameters
            Whether each set of plausible values has its own draw of the parameters, and so carries their uncertainty.
        **options
            `missing`, `names`, `sheet` or `id`, where the new data need their own.

        Returns
        -------
        pandas.DataFrame
            A row for each row of the data: any `id`, each factor's score and its `_se` (or its draws `_pv1`, ...), and
            a `note` that says why a score is missing or doubtful.

        Examples
        --------
        >>> fit = mnlfa.fit("visual =~ x1..x3; visual ~ age + male; x3 ~ male", "examples/holzinger.csv")
        >>> list(fit.scores().columns)
        ['visual', 'visual_se', 'note']
        """
        check_method(method, draws, seed, draw_parameters)
        reading = reading_options(self.model, options)
        if data is None and not (self.record.has_data or self.record.stack):
            raise DataError("a saved fit has no data to score", "Pass the rows, as `data` or with --data.")
        table = (self.record.stack or self.record.table) if data is None else load_table(data, reading)
        if options.get("id"):
            table.series(str(reading.id))
        if not self.trustworthy:
            warnings.warn("these scores come from a fit that is not trustworthy", FitWarning, stacklevel=2)
        record, posterior = self.record, self.record.solution.draws

        def at(rows: Table, vector: np.ndarray, seed: int | None, draws: int | None = 1) -> pd.DataFrame:
            of_fit = (record.integration.likelihood, record.spreads, lambda _: record.covariate_prior)
            return score_table(
                self.model, vector, *of_fit, rows, reading.id, method, draws, seed, data is None, posterior
            )

        if draw_parameters and posterior is None:  # a sampled fit's scores have its draws already
            return with_drawn_parameters(record, table, at, draws, seed)
        return at(table, record.solution.vector, seed, draws)

    def save(self, path: FilePath) -> None:
        """Write one JSON file, which `load` reads. It holds no responses.

        Parameters
        ----------
        path
            The file.
        """
        write_text(path, encode(self.record), self._inputs if self.record.has_data or self.record.stack else ())

    def scoring_model(self, path: FilePath | None = None) -> str:
        """The model with every value fixed at its estimate, which `score` takes as it stands.

        Parameters
        ----------
        path
            A file to write it to as well.

        Returns
        -------
        str
        """
        text = fixed_text(self.model, self.record.solution.parameters.values(self.record.solution.vector))
        if path is not None:
            write_text(path, text, self._inputs)
        return text

    @property
    def plot(self) -> "Plots":
        """The figures: `factors`, `items`, `effect_sizes`, `information`, `means`, `covariances` and more."""
        from mnlfa_lang.results.plotting import Plots

        return Plots(self.record)

    def report(self, path: FilePath | None = None, dif: "Dif | None" = None) -> str:
        """One self-contained HTML page of the estimates, figures and checks.

        Parameters
        ----------
        path
            A file to write it to as well.
        dif
            What `mnlfa.dif` returned, to lead with its verdict and add its tests. Fit its `model` first.

        Returns
        -------
        str
        """
        from mnlfa_lang.results.reporting import report

        return report(self.record, path, dif)

    def wald(self, *hypotheses: str | Iterable[str]) -> Test:
        """Test jointly that named parameters are 0, and that equations hold.

        Parameters
        ----------
        *hypotheses
            Names such as "x3~male", equations in labels such as "a == b", or lists of them.

        Returns
        -------
        Test
            It is robust where the fit is.

        Examples
        --------
        >>> fit = mnlfa.fit("visual =~ x1..x3; visual ~ age + male; x3 ~ male", "examples/holzinger.csv")
        >>> print(fit.wald("visual~age", "visual~male"))
        Wald test: chi-square(2) = 4.251, p = 0.1194
        """
        texts: list[str] = []
        for each in hypotheses:
            texts += map(str, each) if isinstance(each, Iterable) and not isinstance(each, str) else [str(each)]
        return self.record.wald(texts)

    def score_tests(self, add: str | None = None) -> pd.DataFrame:
        """Modification indices: what freeing one parameter at a time would gain.

        Parameters
        ----------
        add
            Statements such as "x2 ~ male", whose parameters are tested. By default, what the model fixes or ties, DIF
            on its terms, and with continuous items the cross-loadings and covariances.

        Returns
        -------
        pandas.DataFrame
            Each parameter's test, with its expected change (`epc`).

        Raises
        ------
        DataError
            If the fit was loaded from a file, and so has no data.
        """
        if len(records := self.record.each_fit()) > 1:
            return pooled_score_tests([Fit(each).score_tests(add) for each in records])
        likelihood = self.record.fitted.likelihood
        larger, sample = (
            (usual_additions(likelihood), likelihood.sample) if add is None else with_additions(self.record, add)
        )
        with computing():
            return score_tests(self.record.fitted, larger, sample, only_new=add is not None)

    def bootstrap(
        self, replications: int = 1000, seed: int | None = None, level: float = 0.95, executor: Executor | None = None
    ) -> Bootstrap:
        """Refit to resampled clusters, or rows where there are none, within any strata.

        Parameters
        ----------
        replications
            The number of resamples.
        seed
            The same seed gives the same draws.
        level
            The confidence level of the intervals.
        executor
            Any `concurrent.futures` executor. By default the work is done here.

        Returns
        -------
        Bootstrap
            Percentile intervals, and the draws.

        Raises
        ------
        DataError
            If the fit was loaded from a file, and so has no data, or has replicate weights.
        """
        self.record.refuse_pooled("`bootstrap`")
        return bootstrap(self.record.fitted, replications, seed, level, executor)

    @property
    def _inputs(self) -> Inputs:
        return self.record.inputs
