"""The terms that DIF is sought on, and which of them contain which."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mnlfa_lang.data.compression import triangular_root
from mnlfa_lang.data.covariates import Covariates
from mnlfa_lang.errors import DataError, OptionError, Source, listing, located
from mnlfa_lang.ir.expression import Expr, derivative, leaves
from mnlfa_lang.ir.lowering.scope import Scope
from mnlfa_lang.ir.lowering.terms import Atom, Product, Terms, dummy_code, product_name, product_term
from mnlfa_lang.ir.model import Model
from mnlfa_lang.ir.options import Declared
from mnlfa_lang.ir.schema import Schema
from mnlfa_lang.syntax.formatter import LEVEL, quote
from mnlfa_lang.syntax.parser import parse
from mnlfa_lang.syntax.tree import Relation, Tree


class Moderator(NamedTuple):
    """One term, with all its design columns: a categorical covariate's dummy codes go together."""

    text: str
    columns: dict[str, Expr]
    powers: dict[str, float]  # a centred or scaled column counts as the column
    latent: bool
    reference_columns: dict[str, Expr]  # those that dummy coding leaves out, of covariates with over two levels
    is_time: bool = False  # in wide data; its levels are the waves

    @property
    def is_main(self) -> bool:
        return list(self.powers.values()) == [1] or (len(self.powers) == 1 and max(self.powers.values()) < 1)

    @property
    def covariates(self) -> list[str]:
        return list(dict.fromkeys(leaf.name for column in self.columns.values() for leaf in leaves(column)))

    def contains(self, other: "Moderator") -> bool:
        """As `male:age^2` contains `age`, `male:age` and itself."""
        return all(name in self.powers and power <= self.powers[name] for name, power in other.powers.items())

    def has_column(self, name: str) -> bool:
        return self.column(name) is not None

    def column(self, name: str) -> Expr | None:
        """In whichever order its parts are written."""
        columns = self.columns | self.reference_columns
        return next((columns[each] for each in columns if set(name.split(":")) == set(each.split(":"))), None)

    def is_reference(self, name: str) -> bool:
        return self.column(name) in self.reference_columns.values()


def read_moderators(
    texts: Sequence[str], model: Model, tree: Tree, schema: Schema, declared: Declared
) -> list[Moderator]:
    terms = Terms(Scope(tree, schema, declared), set(model.factors))
    found: dict[frozenset[str], Moderator] = {}
    for text in texts:
        written = parse(f"by ~ {text}")
        if len(written.statements) != 1 or not isinstance(relation := written.statements[0], Relation):
            raise OptionError(f"{text} is not a term", "Give terms such as male, age^2 or male*age.")
        with located(Source(written.source.text, "by")):
            for columns in terms.expand(relation.right):
                term = _moderator(columns, text.replace(" ", ""), model, terms.scope)
                found.setdefault(frozenset(term.text.split(":")), term)
    items = {item.name for item in model.items}
    if clash := next((name for term in found.values() for name in term.covariates if name in items), None):
        raise OptionError(f"{clash} is a response in the model, so DIF cannot be by it", "Name covariates.")
    return sorted(found.values(), key=lambda term: sum(term.powers.values()))


def check_varying(terms: Sequence[Moderator], covariates: Covariates) -> None:
    """Products and powers may repeat other terms, as where a cell is empty. A covariate may not."""
    earlier, rank = np.zeros((0, covariates.n_rows)), 0
    for at, term in enumerate(terms):
        design = covariates.design(list(term.columns.values()))
        if not (varying := np.ptp(design, axis=1) > 0).any():
            raise DataError(f"{term.text} is the same in every row that is used", "Leave it out, or check the data.")
        if term.is_main:
            centred = design[varying] - design[varying].mean(axis=1, keepdims=True)
            earlier = np.vstack([earlier, centred / np.linalg.norm(centred, axis=1, keepdims=True)])
            if rank == (rank := np.linalg.matrix_rank(triangular_root(earlier.T), tol=1e-9)):
                cause = f"{term.text} is determined by {listing(each.text for each in terms[:at])}"
                raise DataError(cause, "DIF by the one cannot be told from DIF by the other, so leave one out.")


def straight_in(expression: Expr) -> str | None:
    """The one column that it at most centres and scales."""
    first, *others = leaves(expression)
    return first.name if first.op == "data" and not others and derivative(expression, first).op == "number" else None


def _moderator(columns: list[Product], written: str, model: Model, scope: Scope) -> Moderator:
    def whole(atom: Atom) -> str:
        return atom.name if atom.name in written else re.sub(f"{LEVEL}$", "", atom.name)

    def with_reference(atom: Atom) -> list[Atom]:
        name = atom.expression.name
        levels = scope.covariates[name].levels if atom.expression.op == "dummy" and atom.name not in written else ()
        return [atom, dummy_code(name, levels[0])] if len(levels) > 2 else [atom]

    every_level = [each for column in columns for each in itertools.product(*map(with_reference, column))]
    atoms, powers = columns[0], defaultdict[str, float](float)
    for atom in atoms:
        column = straight_in(atom.expression) if atom.power % 1 == 0 else None
        powers[quote(column) if column else whole(atom)] += atom.power
    latent = any(atom.variable in model.factors for atom in atoms)
    if latent and (len(atoms) > 1 or atoms[0].power != 1):
        raise OptionError(f"DIF by a factor cannot be on {product_name(atoms)}", "Name the factor alone.")
    return Moderator(
        ":".join(atom.spelled(whole(atom)) for atom in atoms),
        {term.name: term.expression for term in map(product_term, columns)},
        dict(powers),
        latent,
        {term.name: term.expression for term in (product_term(each) for each in every_level if each not in columns)},
    )
