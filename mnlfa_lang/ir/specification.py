"""The parts of the IR: an immutable table of parameters, each a coefficient of one slot on one design column."""

from __future__ import annotations

import math
from typing import Any, Literal

from msgspec import Struct

from mnlfa_lang.errors import Source, Span
from mnlfa_lang.families import Extra, Family, family_named
from mnlfa_lang.ir.expression import ONE, Expr
from mnlfa_lang.ir.options import Options
from mnlfa_lang.ir.priors.distributions import DEFAULT, Prior
from mnlfa_lang.syntax.formatter import quote

SlotKind = Literal["intercept", "loading", "path", "product", "variance", "covariance", "extra"]


class Slot(Struct, frozen=True, cache_hash=True, gc=False):
    """One of a person's own parameter values.

    `sources` holds the predictor of a loading or path, the two factors of a product, the other side of a covariance,
    or the name of an extra such as `t2`. A categorical item's intercept is the shift of its linear predictor.
    """

    kind: SlotKind
    target: str
    sources: tuple[str, ...] = ()

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.target,) if self.kind == "extra" else (self.target, *self.sources)

    def parameter_name(self, term: str = "") -> str:
        """The name of the baseline, or of the effect of a term."""
        target, sources = quote(self.target), ":".join(map(quote, self.sources))
        match self.kind:
            case "intercept":
                return f"{target}~{term or 1}"
            case "loading":
                return f"loading({sources},{target})~{term}" if term else f"{sources}=~{target}"
            case "variance":
                return f"var({target})~{term}" if term else f"{target}~~{target}"
            case "covariance":
                return f"cor({target},{sources})~{term}" if term else f"{target}~~{sources}"
            case "extra":
                return f"threshold({target},{sources[1:]})~{term}" if term else f"{target}|{sources}"
        return f"{target}~{sources}:{term}" if term else f"{target}~{sources}"


class Parameter(Struct, frozen=True, omit_defaults=True, gc=False):
    """A row of the table. It is `free` (rows that share the number are tied), or has a fixed `value`, or a `formula`.

    A baseline has no `term` and is on its natural scale; an effect is on the link's scale. A parameter that only
    a formula uses has no slot.
    """

    name: str
    slot: Slot | None
    term: str = ""
    group: str | None = None
    free: int | None = None
    value: float | None = None
    formula: str | None = None
    labels: tuple[str, ...] = ()
    start: float | None = None
    lower: float | None = None
    upper: float | None = None
    origin: Literal["user", "default", "undecided"] = "user"
    span: Span | None = None
    prior: Prior | None = None

    @property
    def has_own_prior(self) -> bool:
        """Whether the model asks for its prior. A default one is too weak to identify anything."""
        return bool(self.prior and self.prior.source != DEFAULT)

    def limits(self, within_support: bool = False) -> tuple[float, float]:
        """Its bounds, with its prior's where that ends in a cliff or `within_support` is set."""
        low, high = -math.inf, math.inf
        if (prior := self.prior) and (prior.has_cliff or within_support):
            on_correlation = prior.family == "beta" and self.slot and self.slot.kind == "covariance" and not self.term
            low, high = (low, high) if on_correlation else prior.support
        low = low if self.lower is None else max(low, self.lower)
        high = high if self.upper is None else min(high, self.upper)
        return low, high


class Item(Struct, frozen=True, omit_defaults=True):
    """An observed response: an indicator or an outcome.

    `unused` are declared categories that nobody chose. Where there are any, `declared` has them all in order.
    """

    name: str
    family: str
    categories: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    lower: float | None = None
    upper: float | None = None
    declared: tuple[str, ...] = ()

    @property
    def traits(self) -> Family:
        return family_named(self.family)

    @property
    def normal(self) -> bool:
        return self.family == "continuous"

    @property
    def may_covary(self) -> bool:
        """Whether it has a residual: its own, or that of a binary or ordinal item's latent response."""
        return self.normal or self.traits.cumulative

    @property
    def extras(self) -> tuple[Extra, ...]:
        return self.traits.extras(len(self.categories))

    @property
    def extra_slots(self) -> list[Slot]:
        return [
            Slot("variance", self.name) if extra.name == "variance" else Slot("extra", self.name, (extra.name,))
            for extra in self.extras
        ]

    def settings(self, link: str) -> dict[str, Any]:
        return {"link": link, "lower": self.lower, "upper": self.upper}


class Covariate(Struct, frozen=True, omit_defaults=True):
    """A column that the likelihood is conditional on. A categorical one has `levels`, the reference first."""

    name: str
    levels: tuple[str, ...] = ()


class Term(Struct, frozen=True):
    """A design column. `written` spells it with all that it learned from the data."""

    name: str
    expression: Expr
    written: str


class Definition(Struct, frozen=True):
    """`name := expression` or `name :~ expression`. Its labels are those of parameters, never of definitions."""

    name: str
    expression: Expr
    text: str
    span: Span


class Constraint(Struct, frozen=True):
    """The expression equals 0, or is at least 0."""

    expression: Expr
    equality: bool
    text: str
    span: Span | None = None


class Nesting(Struct, frozen=True):
    """Rows within units, which the `columns` name together.

    The `shared` variables are at level 2: a unit has one value of each. `links` are the fixed slopes by which a random
    effect, or a variable's part between or within units, enters that variable.
    """

    columns: tuple[str, ...]
    shared: tuple[str, ...]
    links: tuple[Slot, ...]

    @property
    def unit(self) -> str:
        return ":".join(map(quote, self.columns))

    def among(self, variables: set[str]) -> Nesting | None:
        """For a model of some of the variables. None if they are all at level 1."""
        shared = tuple(name for name in self.shared if name in variables)
        links = tuple(link for link in self.links if link.target in variables)
        return Nesting(self.columns, shared, links) if shared else None


class Specification(Struct, frozen=True):
    """The fields of a `Model`, which adds its text and JSON."""

    factors: tuple[str, ...]
    items: tuple[Item, ...]
    covariates: tuple[Covariate, ...]
    group: Covariate | None
    terms: tuple[Term, ...]
    parameters: tuple[Parameter, ...]
    formulas: tuple[Definition, ...]
    definitions: tuple[Definition, ...]
    constraints: tuple[Constraint, ...]
    options: Options
    source: Source
    continuous: tuple[str, ...] | None = None  # the columns declared so; None in JSON that does not record them
    binary_by_values: tuple[str, ...] = ()  # the items that nothing but their two values made binary
    nesting: Nesting | None = None
    auxiliary: tuple[Covariate, ...] = ()

    @property
    def shared(self) -> tuple[str, ...]:
        """The variables at level 2, if there is one."""
        return self.nesting.shared if self.nesting else ()

    @property
    def links(self) -> tuple[Slot, ...]:
        """The fixed slopes by which random effects enter their variables."""
        return self.nesting.links if self.nesting else ()

    @property
    def constructs(self) -> list[str]:
        """The factors, less the random effects and the variables' parts between and within units."""
        parts = {link.sources[0] for link in self.links}
        return [name for name in self.factors if name not in parts]

    def with_effects(self, name: str) -> set[str]:
        """A variable and its random effects, which share its scale and sign.

        Parameters
        ----------
        name
            A factor or an item.

        Returns
        -------
        set of str
        """
        return {name, *(link.sources[0] for link in self.links if link.target == name)}

    @property
    def groups(self) -> tuple[str | None, ...]:
        """The group's levels, or only None in a model without groups."""
        return self.group.levels if self.group else (None,)

    @property
    def variables(self) -> list[str]:
        """The factors' names, then the items'."""
        return [*self.factors, *(item.name for item in self.items)]

    @property
    def slots(self) -> tuple[Slot, ...]:
        """The values that each person has of their own: intercepts, loadings, variances and so on."""
        return tuple(dict.fromkeys(row.slot for row in self.parameters if row.slot))

    @property
    def logged_slots(self) -> set[Slot]:
        """Those with a log link: the variances, and a family's other positive parameters."""
        pairs = (pair for item in self.items for pair in zip(item.extra_slots, item.extras))
        return {slot for slot, extra in pairs if extra.link == "log"} | {Slot("variance", f) for f in self.factors}

    def design_column(self, term: str, group: str | None) -> Expr:
        """The expression of a design column.

        Parameters
        ----------
        term
            A term's name, or "" for the constant.
        group
            The level within which it applies, or None for everyone.

        Returns
        -------
        Expr
        """
        column = next(each.expression for each in self.terms if each.name == term) if term else ONE
        return column * Expr("dummy", name=self.group.name, level=group) if self.group and group is not None else column

    @property
    def has_priors(self) -> bool:
        """Whether any free parameter has a prior."""
        return any(row.prior and row.free is not None for row in self.parameters)

    @property
    def n_free(self) -> int:
        """The number of free parameters, with tied ones counted once."""
        return len({row.free for row in self.parameters} - {None})
