"""Likelihood-ratio tests between fits."""

from dataclasses import dataclass

import numpy as np

from mnlfa_lang.compiler.likelihood import Curvature
from mnlfa_lang.data.sample import Sample
from mnlfa_lang.errors import DataError, OptionError, listing
from mnlfa_lang.estimation.constrained import binding
from mnlfa_lang.estimation.indices import chi_square_p
from mnlfa_lang.estimation.information import score_covariance
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.ir.model import Parameter

SCALINGS = ("auto", "2001", "2010")
MATCHING_STEPS = 60


@dataclass(frozen=True)
class Test:
    """`chisq` is scaled where the fits are robust. Where `p` is NaN, `note` says why."""

    __test__ = False

    chisq: float
    df: int
    p: float
    method: str
    scaling_factor: float = 1.0
    note: str = ""

    def __str__(self) -> str:
        p = "no p-value" if np.isnan(self.p) else "p < .0001" if self.p < 1e-4 else f"p = {self.p:.4f}"
        return f"{self.method}: chi-square({self.df}) = {self.chisq:.3f}, {p}" + (f"\n{self.note}" if self.note else "")


def likelihood_ratio(first: Fitted, second: Fitted, scaling: str = "auto", known_nested: bool = False) -> Test:
    if scaling not in SCALINGS:
        raise OptionError(f"{scaling} is not a scaling", f"It takes {listing(SCALINGS)}.")
    _check_same_data(first, second)
    restricted, general = sorted(
        (first, second), key=lambda fitted: (fitted.solution.n_parameters, fitted.solution.loglik)
    )
    small, large = restricted.solution, general.solution
    chisq, df, method = 2 * (large.loglik - small.loglik), large.n_parameters - small.n_parameters, "Likelihood ratio"
    if not (small.trustworthy and large.trustworthy):
        return Test(chisq, df, np.nan, method, note="A fit is not identified or not converged. Mend it first.")
    slack = 1e-4 + 2 * (small.integration_error + large.integration_error)
    point = None if not df or chisq < -slack else large.vector if known_nested else embed(restricted, general)
    if point is None:
        reason = "have the same number of parameters" if not df else "are not nested"
        return Test(chisq, df, np.nan, method, note=f"The models {reason}. Compare their AIC or BIC instead.")
    chisq, factor, note = max(chisq, 0.0), 1.0, ""
    if small.robust_trace is not None and large.robust_trace is not None:
        factor, year = (large.robust_trace - small.robust_trace) / df, "2001"
        if scaling == "2010" or (factor <= 0 and scaling == "auto"):
            factor, year = (
                _strictly_positive(restricted, general, embed(restricted, general) if known_nested else point) / df,
                "2010",
            )
        method = f"Scaled likelihood ratio (Satorra-Bentler {year})"
        if not factor > 0:
            return Test(np.nan, df, np.nan, method, factor, "The scaling factor is not positive. Use a Wald test.")
    if small.edges.size or large.edges.size or _tests_boundary(restricted, general):
        note = "A variance of 0 or a correlation of 1 is involved, which makes this p-value conservative."
    return Test(chisq / factor, df, chi_square_p(chisq / factor, df), method, factor, note)


def _tests_boundary(restricted: Fitted, general: Fitted) -> bool:
    def zero_variances(fitted: Fitted) -> int:
        return sum(
            row.value == 0 and not row.term and row.slot in fitted.likelihood.parameters.logged
            for row in fitted.solution.model.parameters
        )

    small, large = restricted.solution.model, general.solution.model
    return len(small.factors) < len(large.factors) or zero_variances(restricted) > zero_variances(general)


def _check_same_data(first: Fitted, second: Fitted) -> None:
    def responses(fitted: Fitted) -> dict[tuple[str, bool], np.ndarray]:
        items = fitted.solution.model.items
        keys = ((item.name, item.traits.categorical or item.traits.counts) for item in items)
        return dict(zip(keys, fitted.likelihood.sample.responses))

    one, other = responses(first), responses(second)
    if differing := sorted({name for name, _ in one.keys() ^ other.keys()}):
        cause = f"the fits differ in their items, or in which are continuous: {listing(differing)}"
        raise DataError(cause, "Likelihoods compare only on the same responses. Keep every item in both models.")
    samples: list[Sample] = [first.likelihood.sample, second.likelihood.sample]
    same_rows = np.array_equal(samples[0].rows, samples[1].rows)
    if not same_rows or not all(np.array_equal(one[key], other[key], equal_nan=True) for key in one):
        cause = f"the fits use different rows or data ({samples[0].n_obs} and {samples[1].n_obs} rows)"
        raise DataError(cause, "Drop the rows that lack any covariate of either model, and fit both to what is left.")
    robust = {fitted.solution.model.options.robust for fitted in (first, second)}
    same_design = np.allclose(samples[0].weights, samples[1].weights) and np.array_equal(
        samples[0].clusters, samples[1].clusters
    )  # type: ignore[arg-type]
    if len(robust) > 1 or not same_design:
        raise DataError("the fits differ in their weights, clusters or kind of errors", "Give both the same options.")


def row_key(row: Parameter) -> object:
    """What a row is, however it was spelled."""
    if not row.slot:
        return row.name
    kind, symmetric = row.slot.kind.replace("loading", "path"), row.slot.kind == "covariance"
    variables = frozenset(row.slot.variables) if symmetric else (row.slot.target, frozenset(row.slot.sources))
    return kind, variables, frozenset(row.term.split(":")), row.group


def embed(restricted: Fitted, general: Fitted) -> np.ndarray | None:
    """The general model's vector that gives every row the restricted fit's likelihood; None if there is none.

    This finds nesting through any change of scale or spelling. With too few distinct rows to tell, it is assumed.
    """
    count, size = len(general.likelihood.persons.weights), len(general.solution.vector)
    chosen = np.unique(np.linspace(0, count - 1, max(2000, 10 * size)).astype(int))
    target = restricted.likelihood.by_row(
        restricted.solution.vector, restricted.likelihood.persons.take(chosen), reuse=True
    )
    likelihood, basis = general.likelihood, general.basis
    rows = likelihood.persons.take(chosen)

    def misfit(vector: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        _, logliks, scores = zip(*likelihood.person_scores(vector, basis, rows))
        gaps, scores = target - np.concatenate(logliks), np.vstack(scores)
        return (gaps @ gaps if np.isfinite(gaps).all() and np.isfinite(scores).all() else np.inf), gaps, scores

    known = dict(
        zip(
            map(row_key, restricted.solution.model.parameters),
            restricted.likelihood.parameters.values(restricted.solution.vector),
        )
    )
    own = likelihood.parameters.values(general.solution.vector)
    by_name = [
        known.get(
            row_key(row), 0.0 if row.term or (row.slot and row.slot.sources and row.slot.kind != "extra") else value
        )
        for row, value in zip(likelihood.parameters.rows, own)
    ]
    noise = len(chosen) * (
        1e-14 if likelihood.structure.closed_form and restricted.likelihood.structure.closed_form else 1e-7
    )
    goal = 1e-6 * misfit(general.solution.vector)[0] + noise
    for vector in (likelihood.parameters.vector(np.array(by_name)), general.solution.vector):
        (squares, gaps, scores), damping = misfit(vector), 1e-6
        for _ in range(MATCHING_STEPS if np.isfinite(squares) else 0):
            if squares < noise or damping > 1e4:
                break
            trial = vector + basis @ np.linalg.solve(
                scores.T @ scores + damping * np.eye(basis.shape[1]), gaps @ scores
            )
            found = misfit(trial)
            if not found[0] < squares:
                damping = max(damping * 30, 1e-3)
                continue
            stalled = found[0] > 0.999 * squares
            vector, (squares, gaps, scores), damping = trial, found, damping / 10 + 1e-9
            if stalled:
                break
        if squares < goal:
            return vector
    return None


def _strictly_positive(restricted: Fitted, general: Fitted, point: np.ndarray | None) -> float:
    """The difference of the two traces, both taken at the restricted estimates."""

    def trace(fitted: Fitted, vector: np.ndarray, curvature: Curvature) -> float:
        basis = fitted.basis @ binding(fitted.likelihood.parameters, fitted.solution.vector, fitted.basis).tangent
        information = fitted.likelihood.evaluate(vector, basis, curvature).information
        return float(np.trace(np.linalg.lstsq(information, score_covariance(fitted.likelihood, vector, basis))[0]))

    if point is None:
        return np.nan
    difference = trace(general, point, "observed") - trace(restricted, restricted.solution.vector, "observed")
    if difference <= 0 and general.likelihood.structure.closed_form:
        # Away from its own maximum the observed information need not be positive definite; the expected one is.
        return trace(general, point, "expected") - trace(restricted, restricted.solution.vector, "expected")
    return difference
