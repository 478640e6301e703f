"""Families whose responses are numbers: normal, censored normal and counts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mnlfa_lang.families.family import Array, Extra, Family, Settings, Start
from mnlfa_lang.families.normal_curve import log_normal_probability


def _normal_density(y: Array, predictor: Array, extras: Sequence[Array], settings: Settings) -> Array:
    from jax.scipy.stats import norm

    sd = extras[0] ** 0.5
    density = norm.logpdf(y, predictor, sd)
    if settings.get("lower") is None and settings.get("upper") is None:
        return density
    import jax.numpy as jnp

    below, above = y <= _limit(settings, "lower"), y >= _limit(settings, "upper")
    beyond = log_normal_probability()(jnp.where(below, 1.0, -1.0) * (y - predictor) / sd)
    return jnp.where(below | above, beyond, density)


def _limit(settings: Settings, side: str) -> float:
    return settings[side] if settings.get(side) is not None else {"lower": -math.inf, "upper": math.inf}[side]


def _normal_sample(rng: np.random.Generator, predictor: Array, extras: Sequence[Array], settings: Settings) -> Array:
    return np.clip(rng.normal(predictor, np.sqrt(extras[0])), _limit(settings, "lower"), _limit(settings, "upper"))


def _tails(predictor: Array, sd: Array, settings: Settings) -> Iterator[tuple[float, Array, Array, Array]]:
    """For each limit: its side, how many SDs inside it the predictor lies, the share beyond it and the density."""
    from scipy.special import ndtr

    for side, sign in (("lower", -1.0), ("upper", 1.0)):
        if settings.get(side) is not None:
            z = np.clip(sign * (settings[side] - predictor) / sd, -1e3, 1e3)
            yield sign, z, ndtr(-z), np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def _normal_moments(predictor: Array, extras: Sequence[Array], settings: Settings) -> tuple[Array, Array]:
    sd, mean, square = np.sqrt(extras[0]), 0 * predictor, 1.0
    for sign, z, beyond, density in _tails(predictor, sd, settings):
        mean, square = mean + sign * (z * beyond - density), square + (z**2 - 1) * beyond - z * density
    return predictor + sd * mean, extras[0] * (square - mean**2)


def _normal_information(predictor: Array, extras: Sequence[Array], settings: Settings) -> Array:
    kept = 1.0 + 0 * predictor
    for _, z, beyond, density in _tails(predictor, np.sqrt(extras[0]), settings):
        kept = kept - beyond - z * density + density**2 / np.maximum(beyond, 1e-300)
    return kept / extras[0]


def _count_moments(predictor: Array, extras: Sequence[Array], settings: Settings) -> tuple[Array, Array]:
    mean = np.exp(predictor)
    return mean, mean + sum(extras) * mean**2


def _normal_start(y: Array, n_categories: int, share: float, settings: Settings) -> Start:
    variance = float(y.var())
    return Start(float(y.mean()), [variance * (1 - share)], math.sqrt(variance * share))


def _poisson_density(y: Array, predictor: Array, extras: Sequence[Array], settings: Settings) -> Array:
    from jax import lax

    return y * predictor - lax.exp(lax.min(predictor, 200.0)) - lax.lgamma(y + 1)


def _negbin_density(y: Array, predictor: Array, extras: Sequence[Array], settings: Settings) -> Array:
    """The variance is mean + dispersion x mean^2."""
    import jax.numpy as jnp
    from jax import lax

    # Past this size lgamma's rounding would swamp what is left of the difference from the Poisson.
    size = 1 / (extras[0] + 1e-7)
    odds = predictor - jnp.log(size)
    return lax.lgamma(y + size) - lax.lgamma(size) - lax.lgamma(y + 1) + y * odds - (y + size) * jnp.logaddexp(odds, 0)


def _negbin_sample(rng: np.random.Generator, predictor: Array, extras: Sequence[Array], settings: Settings) -> Array:
    return rng.poisson(rng.gamma(1 / extras[0], np.exp(predictor) * extras[0]))


def _count_start(y: Array, n_categories: int, share: float, settings: Settings) -> Start:
    mean, variance = float(y.mean()), float(y.var())
    log_rate_variance = math.log1p(share * variance / mean**2)
    dispersion = max(((1 - share) * variance - mean) / (mean**2 + share * variance), 0.05)
    return Start(math.log(mean) - log_rate_variance / 2, [dispersion], math.sqrt(log_rate_variance))


def _variance(n_categories: int) -> tuple[Extra, ...]:
    return (Extra("variance", "log"),)


_NORMAL = Family(
    "continuous",
    _variance,
    _normal_density,
    _normal_sample,
    _normal_start,
    in_response_units=True,
    moments=_normal_moments,
    information=_normal_information,
)

FAMILIES = (
    _NORMAL,
    replace(_NORMAL, name="censored", limits=True),
    Family(
        "poisson",
        lambda n_categories: (),
        _poisson_density,
        lambda rng, predictor, extras, settings: rng.poisson(np.exp(predictor)),
        _count_start,
        counts=True,
        moments=_count_moments,
    ),
    Family(
        "negbin",
        lambda n_categories: (Extra("dispersion", "log"),),
        _negbin_density,
        _negbin_sample,
        _count_start,
        counts=True,
        moments=_count_moments,
    ),
)
