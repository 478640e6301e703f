"""Item families: how a response depends on its linear predictor.

Lowering reads this table too, so a density imports JAX only when it is traced.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from mnlfa_lang.errors import OptionError, suggest
from mnlfa_lang.families import categorical, numeric
from mnlfa_lang.families.family import Extra, Family

_BUILT_IN = {family.name: family for family in (*numeric.FAMILIES, *categorical.FAMILIES)}
FAMILIES: dict[str, Family] = dict(_BUILT_IN)
REGISTERED: set[str] = set()
RESERVED_NAMES: set[str] = set(_BUILT_IN)  # the table of options adds its own


def family_named(name: str) -> Family:
    if name not in FAMILIES:
        raise OptionError(f"there is no item family {name}", suggest(name, FAMILIES, "families"))
    return FAMILIES[name]


def register_family(
    name: str,
    log_density: Callable[..., Any],
    sample: Callable[..., Any],
    parameters: Mapping[str, Literal["identity", "log"]] | None = None,
) -> None:
    """Add an item family, which models then declare with `@name items`.

    Parameters
    ----------
    name
        A plain name that no option or built-in family has.
    log_density
        `log_density(y, predictor, **parameters)`, elementwise on JAX arrays. `predictor` is the intercept plus the
        loadings times the factors.
    sample
        `sample(rng, predictor, **parameters)`, which draws responses with a NumPy generator.
    parameters
        The link of each further item parameter. A "log" parameter stays positive.

    Examples
    --------
    >>> import jax.numpy as jnp
    >>> import numpy as np
    >>> mnlfa.register_family(
    ...     "waiting",
    ...     log_density=lambda y, predictor: -predictor - y * jnp.exp(-predictor),
    ...     sample=lambda rng, predictor: rng.exponential(np.exp(predictor)),
    ... )
    >>> mnlfa.lower("@waiting x7..x9; speed =~ x7..x9", "examples/holzinger.csv").n_free
    6
    """
    links = dict(parameters or {})
    if name in RESERVED_NAMES or not name.isidentifier():
        raise OptionError(f"a family cannot be named {name!r}", "Choose a plain name that no option or family has.")
    for parameter, link in links.items():
        if link not in ("identity", "log") or not parameter.isidentifier() or re.fullmatch(r"t\d+|variance", parameter):
            remedy = 'Give a plain name other than t1, t2, ... or variance, and the link "identity" or "log".'
            raise OptionError(f"{parameter!r}: {link!r} cannot be a family's parameter", remedy)
    REGISTERED.add(name)
    FAMILIES[name] = Family(
        name=name,
        extras=lambda n_categories: tuple(Extra(parameter, link) for parameter, link in links.items()),
        log_density=lambda y, predictor, extras, settings: log_density(y, predictor, **dict(zip(links, extras))),
        sample=lambda rng, predictor, extras, settings: sample(rng, predictor, **dict(zip(links, extras))),
    )
