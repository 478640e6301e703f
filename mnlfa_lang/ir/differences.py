"""Where a model means something else than the same text does in lavaan, in a line each."""

import itertools
from collections.abc import Iterator

from mnlfa_lang.errors import listing
from mnlfa_lang.ir.covarying import lacking_covariances
from mnlfa_lang.ir.specification import Specification


def differences_from_lavaan(model: Specification) -> Iterator[str]:
    if model.binary_by_values:
        yield f"two values make {listing(model.binary_by_values)} binary; `@continuous` gives a linear model"
    cumulative = [item.name for item in model.items if item.traits.cumulative]
    if mediators := [each.name for each in model.covariates if each.name in cumulative]:
        yield f"what depends on {listing(mediators)} takes the observed value, not the latent response"
    if cumulative and model.group:
        yield "binary and ordinal items have one residual variance in all groups (theta, with none freed)"
    elif cumulative and model.options.link == "probit":
        yield "binary and ordinal items have a fixed residual variance (theta, not delta)"
    lacking = set(itertools.chain(*lacking_covariances(model)))
    if apart := [item.name for item in model.items if item.name in lacking and not item.may_covary]:
        yield f"no residual of {listing(apart)} covaries with other outcomes; a specific factor would link them"
