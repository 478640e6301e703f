"""The table of options as types, for editors and type checkers. A test holds the two together."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Union

from mnlfa_lang.ir.options import option_table

if TYPE_CHECKING:
    from optax import GradientTransformation

Words: TypeAlias = str | Iterable[Any] | None  # as in a directive, such as "y1..y5 y9", or one entry each


class ReadingOptions(TypedDict, total=False):
    """The options that can differ between a fit's data and new data."""

    sheet: str | None
    names: Words
    missing: Words | float
    id: str | None


class ModelOptions(ReadingOptions, total=False):
    """The options of a function that has a `seed` of its own."""

    file_list: bool | None
    layout: str | None
    subset: str | None
    define: str | list[str] | None
    complete: Words
    labels: Words
    missing_covariates: Literal["drop", "model"] | None
    auxiliary: Words
    levels: Words
    same_scale: Words
    same_thresholds: Words
    categorical: Words
    reference: Words
    link: Literal["logit", "probit"] | None
    correlations: Literal["pairwise", "positive"] | None
    group: str | None
    equal: Words
    partial: Words
    std_lv: bool | None
    se: Literal["standard", "robust"] | None
    cluster: Words
    strata: Words
    weights: str | None
    replicate_weights: Words
    imputation: str | None
    plausible_values: Words
    one_row_per: Words
    optimizer: Union[Literal["newton", "lbfgs"], "GradientTransformation", None]
    max_iterations: int | None
    integration: Literal["auto", "aligned", "rotated", "qmc"] | None
    device: Literal["cpu", "gpu", "tpu"] | None
    nodes: int | None
    prior: Words
    estimator: Literal["ml", "bayes"] | None
    chains: int | None
    warmup: int | None
    samples: int | None
    acceptance: int | None
    continuous: Words
    censored: Words
    poisson: Words
    negbin: Words
    binary: Words
    ordinal: Words
    gpcm: Words
    nominal: Words


class FitOptions(ModelOptions, total=False):
    seed: int | None


FitOptions.__doc__ = """Every directive as a keyword, which overrides the model's own unless it is None.

An option about one column takes a mapping, as in `levels={"y": ["no", "yes"]}` or `censored={"y": {"lower": 0}}`.
A registered family is a keyword too, though a type checker does not know it.

Attributes
----------
""" + "".join(f"{name}\n    {option.help}\n" for name, option in option_table().items() if name != "data")
