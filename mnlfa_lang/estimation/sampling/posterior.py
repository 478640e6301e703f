"""From the fit at the mode to the draws, and what is wrong with them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from typing import NamedTuple

import jax
import numpy as np

from mnlfa_lang.data.compression import triangular_root
from mnlfa_lang.engine.kernels.arrays import Array
from mnlfa_lang.engine.likelihood import Likelihood
from mnlfa_lang.engine.program import Program
from mnlfa_lang.engine.quadrature import accuracy, plans
from mnlfa_lang.engine.runtime.cache import cpu
from mnlfa_lang.engine.runtime.devices import in_parallel
from mnlfa_lang.engine.totals import Totals
from mnlfa_lang.errors import Diagnosis, DiagnosisKind, OptionError, listing
from mnlfa_lang.estimation.optimizers.callback import HostFunction
from mnlfa_lang.estimation.priors.model_prior import ModelPrior
from mnlfa_lang.estimation.priors.objective import WithPriors
from mnlfa_lang.estimation.priors.units import StandardUnits
from mnlfa_lang.estimation.sampling.adaptation import n_rounds, window_lengths
from mnlfa_lang.estimation.sampling.coordinates import Coordinates
from mnlfa_lang.estimation.sampling.density import log_posterior
from mnlfa_lang.estimation.sampling.draws import Sampling, evenly
from mnlfa_lang.estimation.sampling.skewness import Unskewed
from mnlfa_lang.estimation.sampling.split import SplitChains
from mnlfa_lang.estimation.signs import pointing_alike
from mnlfa_lang.estimation.solution import Solution
from mnlfa_lang.estimation.solve import Fitted
from mnlfa_lang.estimation.tuning import Sampler, SplitSampler
from mnlfa_lang.ir.options import Options
from mnlfa_lang.progress import progress

# Diagnoses that say nothing of the posterior.
OF_THE_MODE = (DiagnosisKind.AT_A_BOUNDARY, DiagnosisKind.WEAK_FACTOR, DiagnosisKind.STEEP_ITEM)


class RunSettings(NamedTuple):
    chains: int
    warmup: int
    samples: int
    seed: int
    acceptance: float

    @classmethod
    def of(cls, options: Options, prior: ModelPrior) -> "RunSettings":
        warmup = options.warmup or (Sampler.warmup_sparse if "sparse" in prior.families else Sampler.warmup)
        chains, samples = options.chains or Sampler.chains, options.samples or Sampler.samples
        return cls(chains, warmup, samples, options.seed or 0, (options.acceptance or Sampler.acceptance) / 100)

    @property
    def rounds(self) -> int:
        return sum(map(n_rounds, [*window_lengths(self.warmup), self.samples]))

    def record(
        self, method: str, mean_steps: float, divergent: Iterable[int] = (), scales: Iterable[float] = ()
    ) -> Sampling:
        return Sampling(self.chains, self.warmup, self.seed, mean_steps, tuple(divergent), tuple(scales), method)


def sample_posterior(mode: Fitted) -> Fitted:
    """A mode that cannot be trusted is returned with its diagnoses, as the sampler would only wander."""
    if not find_spec("blackjax"):
        raise OptionError("`@estimator bayes` needs BlackJAX", 'Install it with pip install "mnlfa-lang[bayes]".')
    solution, likelihood = mode.solution, mode.likelihood
    if not len(solution.vector):
        return mode
    if not solution.trustworthy:
        cause = "nothing was sampled, as the search for the mode has failed"
        skipped = Diagnosis(DiagnosisKind.POOR_SAMPLING, cause, "Mend that first. The estimates are where it ended.")
        return mode._replace(solution=replace(solution, diagnoses=(*solution.diagnoses, skipped)))
    prior = ModelPrior(StandardUnits(likelihood.parameters, likelihood.sample, mode.units), rounding=0.0)
    settings = RunSettings.of(likelihood.model.options, prior)
    with jax.default_device(cpu()):
        point = WithPriors(likelihood, prior).evaluate(solution.vector, np.eye(len(solution.vector)), "observed")
        coordinates = Coordinates(prior.units, solution.vector, point.information)
        traced = is_better_traced(likelihood)
        likelihood = accuracy.for_any_rows(likelihood, solution.vector) if traced else likelihood
        tries = _tries_split_hmc(likelihood, prior, traced)
        found = _by_split_hmc(likelihood, prior, coordinates, settings) if tries else None
        posterior = _with_draws(solution, likelihood, prior, *found) if found else None
        if posterior is None or not _mixes_well(posterior):
            found = _by_nuts(likelihood, prior, coordinates, settings, solution.vector, traced)
            posterior = _with_draws(solution, likelihood, prior, *found)
    assert posterior.draws is not None
    error = _integration_error(likelihood, posterior.draws)
    diagnoses = (
        *(each for each in solution.diagnoses if each.kind not in OF_THE_MODE),
        *diagnose_draws(posterior, error),
    )
    posterior = replace(posterior, diagnoses=diagnoses, integration_error=max(solution.integration_error, error))
    return mode._replace(solution=posterior, likelihood=likelihood, plain_root=None)


def is_better_traced(likelihood: Likelihood) -> bool:
    """A traced program saves each gradient a millisecond or two of Python, and lets the chains run side by side.

    That counts for nothing beside a shared grid's savings on many rows, or where the rows keep every thread busy.
    """
    responses, grid = likelihood.rows.responses.size, likelihood.plan.shared and likelihood.shared_grid
    most = Sampler.traced_for_a_class * len(grid.first_rows) if grid else Sampler.traced_responses
    return type(likelihood) is Likelihood and likelihood.devices.count == 1 and responses < most


def _tries_split_hmc(likelihood: Likelihood, prior: ModelPrior, traced: bool) -> bool:
    """`@acceptance` asks for NUTS. A small closed form is faster traced than through the fit's own evaluation."""
    if "sparse" in prior.families or likelihood.model.options.acceptance:
        return False
    return Totals.serves(likelihood) or not (traced and likelihood.closed_form)


def _by_split_hmc(
    likelihood: Likelihood, prior: ModelPrior, coordinates: Coordinates, settings: RunSettings
) -> tuple[np.ndarray, Sampling] | None:
    """The draws [entry, draw], or None if the posterior is too far from normal."""
    centre, root = coordinates.centre, coordinates.root
    spread = np.random.default_rng(0).standard_normal((SplitSampler.probes, len(root))) @ root.T
    probes = coordinates.within_bounds(np.vstack([centre, centre + spread]))[0]
    with progress("Sampling", settings.rounds) as advance:
        density = log_posterior(likelihood, prior, probes).through(coordinates.within_bounds)
        is_effect = np.array([bool(row.term) for row in prior.units.rows])
        unskewed = Unskewed(lambda points: density.rough(points)[1], centre, root, is_effect)
        density = density.through(unskewed)
        chains = SplitChains(density, unskewed.root, settings.chains, settings.seed, lambda: advance(""))
        found = chains.warm_up(settings.warmup) and chains.sample(settings.samples)
    if not found:
        return None
    positions, mean_steps = found
    draws = coordinates.within_bounds(unskewed(positions.reshape(-1, len(root)))[0])[0]
    return draws.T, settings.record("split HMC", mean_steps)


def _mixes_well(posterior: Solution) -> bool:
    assert posterior.draws is not None
    sizes = np.minimum(posterior.mixing.ess_bulk, posterior.mixing.ess_tail)
    return sizes.min() >= SplitSampler.least_efficiency * posterior.draws.shape[1]


def _by_nuts(
    likelihood: Likelihood,
    prior: ModelPrior,
    coordinates: Coordinates,
    settings: RunSettings,
    mode: np.ndarray,
    traced: bool,
) -> tuple[np.ndarray, Sampling]:
    """The draws are [entry, draw]."""
    from mnlfa_lang.estimation.sampling.nuts import Chains, Target

    objective, eye = WithPriors(likelihood, prior), np.eye(len(mode))
    host, to_vector = HostFunction.of(likelihood), jax.jit(coordinates.vector)
    loglik = Program(likelihood, mode).loglik if traced else host

    def log_density(position: Array) -> Array:
        vector, own = coordinates.vector(position)
        return loglik(vector) + prior.value(vector) + own

    def on_host(position: np.ndarray) -> tuple[float, np.ndarray]:
        (vector, own), pull_back = jax.vjp(to_vector, position)
        point = objective.evaluate(np.array(vector), eye)
        return point.loglik + float(own), np.array(pull_back((point.gradient, np.float64(1.0)))[0])

    device = likelihood.devices.first_local if traced else cpu()  # a callback cannot use the device that waits for it
    target = Target(log_density, on_host, coordinates.centre, coordinates.root, device)
    with progress("Sampling by NUTS", settings.rounds) as advance:

        def after_round() -> None:
            host.raise_any_failure()
            advance("")

        seeds = np.random.SeedSequence(settings.seed).spawn(settings.chains)
        chains = Chains(target, seeds, in_parallel if traced else map, after_round)
        chains.warm_up(settings.warmup, settings.acceptance)
        found = chains.sample(settings.samples)
    positions = chains.positions(found)
    draws = np.array(jax.vmap(to_vector)(positions)[0]).T
    divergent = np.flatnonzero(found.divergent).tolist()
    return draws, settings.record("NUTS", float(found.steps.mean()), divergent, coordinates.dif_scales(positions))


def _with_draws(
    mode: Solution, likelihood: Likelihood, prior: ModelPrior, draws: np.ndarray, sampling: Sampling
) -> Solution:
    draws = pointing_alike(likelihood, WithPriors(likelihood, prior), draws, mode.vector)
    median, centred = np.median(draws, axis=1), draws - draws.mean(axis=1, keepdims=True)
    return replace(
        mode,
        vector=median,
        loglik=likelihood.loglik(median),
        root=triangular_root(centred.T).T / np.sqrt(draws.shape[1] - 1),
        edges=mode.edges[:, :0],
        integration=plans.describe(likelihood),
        draws=draws,
        sampling=sampling,
    )


def _integration_error(likelihood: Likelihood, draws: np.ndarray) -> float:
    """How much the error of the nodes varies among the draws, as only that distorts the posterior."""
    if likelihood.closed_form:
        return 0.0
    vectors = draws.T[evenly(draws.shape[1], Sampler.checked_draws)]
    errors = [accuracy.refine(likelihood, each).likelihood.loglik(each) - likelihood.loglik(each) for each in vectors]
    return float(np.nan_to_num(np.std(errors), nan=np.inf))


def diagnose_draws(solution: Solution, integration_error: float) -> Iterator[Diagnosis]:
    assert solution.draws is not None and solution.sampling
    sampling, count, kind = solution.sampling, solution.draws.shape[1], DiagnosisKind.POOR_SAMPLING
    names = np.array([*solution.parameters.names, *["the scale of the DIF"] * bool(sampling.dif_scale)])
    found = solution.mixing
    rhat, ess = np.nan_to_num(found.rhat, nan=np.inf), np.nan_to_num(np.minimum(found.ess_bulk, found.ess_tail))
    if (poor := (rhat > Sampler.rhat[0]) | (ess < Sampler.ess[0])).any():
        worst = names[np.argsort(ess)[poor[np.argsort(ess)]]].tolist()
        cause = f"the chains mix poorly for {listing(worst, 4)}: R-hat is up to {rhat.max():.3f}"
        cause += f", and the effective sample size down to {ess.min():.0f}"
        remedy = "Raise `@samples` and `@warmup`. If that does not help, give those parameters tighter priors."
        severe = bool(rhat.max() > Sampler.rhat[1] or ess.min() < Sampler.ess[1])
        yield Diagnosis(kind, cause, remedy, tuple(worst), untrustworthy=severe)
    if sampling.divergent:
        cause = f"{len(sampling.divergent)} of {count} transitions diverged, so part of the posterior may be missed"
        rate = solution.model.options.acceptance or Sampler.acceptance
        remedy = f"Add `@acceptance {95 if rate < 95 else 99}`, or tighten" if rate < 99 else "Tighten"
        remedy += " the priors on loadings and variances. With three or more factors, try `@correlations positive`."
        yield Diagnosis(kind, cause, remedy, untrustworthy=len(sampling.divergent) > Sampler.divergent_share * count)
    if integration_error > Sampler.integration_error:
        cause = f"the integration's error varies by {integration_error:.2g} among the draws"
        remedy = "Raise `@nodes`, or tighten the prior on the loadings."
        yield Diagnosis(DiagnosisKind.INACCURATE, cause, remedy, untrustworthy=not solution.model.options.nodes)
