"""Families whose responses are categories, coded 0, 1, ..."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import NormalDist

import numpy as np

from mnlfa_lang.families.family import Array, Extra, Family, Settings, Start
from mnlfa_lang.families.normal_curve import UNBOUNDED, log_normal_probability, logit_to_probit

LARGE = 40.0  # logits, past which 1 + exp(-x) is 1
LOGIT_SCALE = 1.7  # the logistic curve is close to a normal one with this SD


def _softplus(*values: Array) -> Array:
    """The sum of log(1 + exp(x)), by one logarithm. That is the slow part, and the exponentials are kept out of it."""
    import jax.numpy as jnp
    from jax import lax

    factors = [1 + lax.optimization_barrier(jnp.exp(jnp.where(x > LARGE, -LARGE, x))) for x in values]
    return sum((jnp.where(x > LARGE, x, 0.0) for x in values), jnp.log(math.prod(factors[1:], start=factors[0])))


def _pick(values: Sequence[Array], index: Array) -> Array:
    """values[index], with the index clamped to the ends."""
    import jax.numpy as jnp

    picked = values[0]
    for position, value in enumerate(values[1:], start=1):
        picked = jnp.where(index >= position, value, picked)
    return picked


def _in_probits(distance: Array, settings: Settings) -> Array:
    """From the predictor less a threshold to the normal quantile of the chance to exceed it."""
    from jax.lax import optimization_barrier as stored

    if "residual" not in settings:
        return distance
    marginal = distance if settings["link"] == "probit" else logit_to_probit()(distance)
    return stored(marginal * settings["residual"].scale + settings["residual"].shared)


def _cumulative_density(y: Array, predictor: Array, thresholds: Sequence[Array], settings: Settings) -> Array:
    import jax.numpy as jnp
    from jax.lax import optimization_barrier as stored

    probit = settings["link"] == "probit" or "residual" in settings
    if len(thresholds) == 1:
        distance = (2 * y - 1) * _in_probits(predictor - thresholds[0], settings)
        return log_normal_probability()(distance) if probit else -_softplus(-distance)
    has_lower, has_upper = y > 0, y < len(thresholds)
    lower, upper = _pick(thresholds, y - 1), _pick(thresholds, y)
    if probit:
        cuts = stored([jnp.where(has_lower, lower, -UNBOUNDED), jnp.where(has_upper, upper, UNBOUNDED)])
        return log_normal_probability()(*(_in_probits(predictor - cut, settings) for cut in cuts))
    inner = has_lower & has_upper
    # F(a) - F(b) = F(a) F(-b) (1 - exp(b - a)), which never cancels.
    width = jnp.where(inner, jnp.log(-jnp.expm1(jnp.where(inner, lower - upper, -1.0))), 0.0)
    return width - _softplus(
        jnp.where(has_lower, lower - predictor, -LARGE), jnp.where(has_upper, predictor - upper, -LARGE)
    )


def _cumulative_sample(rng: np.random.Generator, predictor: Array, cuts: Sequence[Array], settings: Settings) -> Array:
    if "normal_score" in settings:  # of a residual that was drawn together with others
        from scipy.special import log_ndtr

        score = settings["normal_score"]
        latent = predictor + (score if settings["link"] == "probit" else log_ndtr(score) - log_ndtr(-score))
        return sum(latent > cut for cut in cuts)
    latent = rng.normal(predictor) if settings["link"] == "probit" else rng.logistic(predictor)
    return sum(latent > cut for cut in cuts)


def _cumulative_probabilities(predictor: Array, cuts: Sequence[Array], settings: Settings) -> Array:
    from scipy.special import expit, ndtr

    above = np.stack([(ndtr if settings["link"] == "probit" else expit)(predictor - cut) for cut in cuts])
    return -np.diff(above, axis=0, prepend=1.0, append=0.0)


def _counts(y: Array, n_categories: int) -> Array:
    return np.bincount(y.astype(int), minlength=n_categories) + 0.5


def _cumulative_start(y: Array, n_categories: int, share: float, settings: Settings) -> Start:
    counts = _counts(y, n_categories)
    shares = counts / counts.sum()
    cuts = np.array([NormalDist().inv_cdf(below) for below in shares.cumsum()[:-1]])
    # Cutting a normal variable into categories attenuates its correlations by this much.
    codes = np.arange(n_categories)
    kept = np.exp(-(cuts**2) / 2).sum() ** 2 / (2 * math.pi * (shares @ codes**2 - (shares @ codes) ** 2))
    share = min(share / kept**0.75, max(share, 0.7))
    sd = (1.0 if settings["link"] == "probit" else LOGIT_SCALE) / math.sqrt(1 - share)
    return Start(0.0, list(sd * cuts), sd * math.sqrt(share))


Logits = Callable[[Array, Sequence[Array]], list[Array]]


def _partial_credit_logits(predictor: Array, thresholds: Sequence[Array]) -> list[Array]:
    return [0 * predictor, *accumulate(predictor - threshold for threshold in thresholds)]


def _nominal_logits(predictor: Array, extras: Sequence[Array]) -> list[Array]:
    """The lowest category's score is 0 and the highest's is its code; those between are parameters."""
    highest = (len(extras) + 1) // 2
    scores = [*extras[highest:], highest]
    return [0 * predictor, *(score * predictor - cut for score, cut in zip(scores, accumulate(extras[:highest])))]


def _adjacent_start(y: Array, n_categories: int, share: float, settings: Settings) -> Start:
    log_counts = np.log(_counts(y, n_categories))
    spread = math.sqrt(share) / (1 - share) / max(float(y.std()), 0.5)
    curvature = share / (1 - share) / max(float(y.var()), 0.25)
    thresholds = -np.diff(log_counts) + curvature * (np.arange(n_categories - 1) + 0.5 - y.mean())
    return Start(0.0, [*thresholds, *range(1, n_categories - 1)], spread)


@functools.cache
def _thresholds(n_categories: int) -> tuple[Extra, ...]:
    return tuple(Extra(f"t{number}") for number in range(1, n_categories))


def _thresholds_and_scores(n_categories: int) -> tuple[Extra, ...]:
    return (*_thresholds(n_categories), *(Extra(f"s{number}") for number in range(1, n_categories - 1)))


def _lower_thresholds(n_categories: int) -> list[float]:
    return [-1.0] * (n_categories - 1)


def _divide_by_total(name: str, extras: Callable[[int], tuple[Extra, ...]], logits_of: Logits) -> Family:
    def log_density(y: Array, predictor: Array, values: Sequence[Array], settings: Settings) -> Array:
        import jax

        logits = logits_of(predictor, values)
        return _pick(logits, y) - jax.nn.logsumexp(jax.numpy.stack(logits), axis=0)

    def sample(rng: np.random.Generator, predictor: Array, values: Sequence[Array], settings: Settings) -> Array:
        return rng.gumbel(np.stack(logits_of(predictor, values))).argmax(axis=0)

    def probabilities(predictor: Array, values: Sequence[Array], settings: Settings) -> Array:
        from scipy.special import softmax

        return softmax(np.stack(np.broadcast_arrays(*logits_of(predictor, values))), axis=0)

    return Family(name, extras, log_density, sample, _adjacent_start, categorical=True, probabilities=probabilities)


_ORDINAL = Family(
    "ordinal",
    _thresholds,
    _cumulative_density,
    _cumulative_sample,
    _cumulative_start,
    categorical=True,
    cumulative=True,
    shift=_lower_thresholds,
    probabilities=_cumulative_probabilities,
)

FAMILIES = (
    replace(_ORDINAL, name="binary"),
    _ORDINAL,
    replace(_divide_by_total("gpcm", _thresholds, _partial_credit_logits), shift=_lower_thresholds),
    _divide_by_total("nominal", _thresholds_and_scores, _nominal_logits),
)
