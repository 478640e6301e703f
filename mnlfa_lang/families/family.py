"""What a family has to say about itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

Array = Any  # a NumPy or JAX array
Settings = Mapping[str, Any]


class Extra(NamedTuple):
    """An item parameter besides the intercept and loadings. `variance` is written `y ~~ y`, any other `y | name`."""

    name: str
    link: Literal["identity", "log"] = "identity"


class Start(NamedTuple):
    """Starting values, and the SD of the factors' share of the linear predictor."""

    intercept: float
    extras: Sequence[float]
    spread: float


class Residual(NamedTuple):
    """What is known of a cumulative item's correlated residual: its normal score is (shared + N(0, 1)) / scale."""

    shared: Array
    scale: Array


@dataclass(frozen=True, repr=False)
class Family:
    """`extras` reach the functions on their natural scale.

    `settings` holds the link and any censoring limits. A cumulative item that covaries also gets its `residual` there
    for a density, and that residual's `normal_score` for a sample.
    """

    name: str
    extras: Callable[[int], tuple[Extra, ...]]  # from the number of categories
    # (y, predictor, extras, settings), elementwise in JAX
    log_density: Callable[[Array, Array, Sequence[Array], Settings], Array]
    # (rng, predictor, extras, settings), in NumPy
    sample: Callable[[np.random.Generator, Array, Sequence[Array], Settings], Array]
    # (responses, number of categories, share of variance due to the factors, settings)
    start: Callable[[Array, int, float, Settings], Start] | None = None
    categorical: bool = False  # responses are coded 0, 1, ...; there are thresholds and no intercept
    cumulative: bool = False  # thresholds ascend, and `@link` applies
    in_response_units: bool = False  # the linear predictor has the units of the response
    counts: bool = False  # responses are checked to be whole numbers from 0, and the predictor is a log mean
    limits: bool = False  # takes lower= and upper=
    # What raising the linear predictor by 1 does to each extra, in a family with no intercept.
    shift: Callable[[int], Sequence[float]] | None = None
    # In NumPy, from (predictor, extras, settings). Without either, `ItemCurve` takes averages over `sample`.
    probabilities: Callable[[Array, Sequence[Array], Settings], Array] | None = None  # [category, ...]
    moments: Callable[[Array, Sequence[Array], Settings], tuple[Array, Array]] | None = None  # mean and variance
    # About the predictor, where it is more than the squared slope of the mean over the variance.
    information: Callable[[Array, Sequence[Array], Settings], Array] | None = None

    def __repr__(self) -> str:
        return f"Family({self.name})"
