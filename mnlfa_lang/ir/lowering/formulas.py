"""`:=`, `:~`, `==`, `<` and `>`: arithmetic on labelled parameters."""

from dataclasses import dataclass, field

from mnlfa_lang.errors import ModelError, Span, suggest
from mnlfa_lang.ir import expression as algebra
from mnlfa_lang.ir.expression import Expr
from mnlfa_lang.ir.lowering.terms import Terms
from mnlfa_lang.ir.model import Constraint, Definition
from mnlfa_lang.syntax import tree as syntax
from mnlfa_lang.syntax.formatter import spell

MAX_NESTED_DEFINITIONS = 10


@dataclass
class Formulas:
    formulas: list[Definition] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    constraints: list[Constraint] = field(default_factory=list)
    new_parameters: dict[str, Span] = field(default_factory=dict)


def read_formulas(relations: list[syntax.Relation], labels: set[str], terms: Terms) -> Formulas:
    reader = _Reader(relations, labels, terms)
    found = reader.found
    for operator, into in ((":~", found.formulas), (":=", found.definitions)):
        for name, relation in reader.defined.items():
            if relation.operator == operator:
                expression = reader.resolve(name, relation.span, creates=operator == ":~")
                into.append(Definition(name, expression, spell(relation), relation.span))
    for relation in relations:
        if relation.operator in ("==", "<", ">"):
            if spell(relation.left) not in labels and _is_assignment(relation, terms):
                remedy = "Use `~` for a regression, or `=~` for indicators."
                raise ModelError("`<-` is not an operator of this language", remedy, relation.span)
            left, right = (reader.read(side, creates=False) for side in (relation.left, relation.right))
            difference = right - left if relation.operator == "<" else left - right
            if not algebra.leaves(difference):
                raise ModelError("this constraint has no parameter", "Label one and name it here.", relation.span)
            found.constraints.append(Constraint(difference, relation.operator == "==", spell(relation), relation.span))
    same_for_all: list[Definition | Constraint] = [*found.definitions, *found.constraints]
    for entry in same_for_all:
        if uses_data(entry.expression):
            remedy = "Use the parameters on the right of its `:~` instead."
            raise ModelError("this uses a value that differs from row to row", remedy, entry.span)
    used = labels | reader.referenced
    for formula in found.formulas:
        if formula.name not in used:
            remedy = f"Put it on a parameter, as in `f =~ {formula.name}*y`. " + suggest(formula.name, labels, "labels")
            raise ModelError(f"no parameter has the label {formula.name}", remedy, formula.span)
    return found


def _is_assignment(relation: syntax.Relation, terms: Terms) -> bool:
    """R's `y <- x`, which parses as the constraint `y < -x`."""
    left = relation.left
    negated = relation.operator == "<" and spell(relation.right).startswith("-")
    return negated and isinstance(left, syntax.Name) and terms.scope.is_variable(left.text)


def uses_data(expression: Expr) -> bool:
    return any(leaf.op in ("data", "dummy") for leaf in algebra.leaves(expression))


class _Reader:
    def __init__(self, relations: list[syntax.Relation], labels: set[str], terms: Terms) -> None:
        self.labels, self.terms, self.found = labels, terms, Formulas()
        self.defined: dict[str, syntax.Relation] = {}
        self.resolved: dict[str, Expr] = {}
        self.pending: list[str] = []
        self.referenced: set[str] = set()
        for relation in relations:
            if relation.operator not in (":=", ":~"):
                continue
            left = relation.left
            if not isinstance(left, syntax.Name):
                raise ModelError(f"only a name can stand left of `{relation.operator}`", "Give it one.", left.span)
            if left.text in self.defined or (relation.operator == ":=" and left.text in labels):
                remedy = "Choose another name, or use `==` to constrain a parameter."
                raise ModelError(f"{left.text} already names a parameter", remedy, left.span)
            self.defined[left.text] = relation

    def resolve(self, name: str, span: Span, creates: bool) -> Expr:
        if name in self.pending:
            raise ModelError(f"{name} is defined by itself", "Break the circle of definitions.", span)
        if len(self.pending) > MAX_NESTED_DEFINITIONS:
            cause = f"this depends on a chain of over {MAX_NESTED_DEFINITIONS} later definitions"
            raise ModelError(cause, "Put each definition above those that use it.", span)
        if name not in self.resolved:
            self.pending.append(name)
            relation = self.defined[name]
            self.resolved[name] = self.read(relation.right, creates and relation.operator == ":~")
            self.pending.pop()
        return self.resolved[name]

    def read(self, node: syntax.Node, creates: bool) -> Expr:
        return algebra.bounded(algebra.from_syntax(node, lambda leaf: self._leaf(leaf, creates)), node.span)

    def _leaf(self, node: syntax.Node, creates: bool) -> Expr | None:
        scope = self.terms.scope
        match node:
            case syntax.Call(function="data", arguments=(argument,)):
                atom = self.terms.single(argument)
                for leaf in algebra.leaves(atom.expression):
                    scope.covariate(leaf.name, argument.span)
                return atom.expression
            case syntax.Name(text=name) | syntax.Text(text=name):
                if name in self.defined:
                    self.referenced.add(name)
                    return self.resolve(name, node.span, creates)
                if name not in self.labels and name not in self.found.new_parameters:
                    if creates and scope.is_variable(name):
                        remedy = f"Write data({name}) for a column's value, or choose another name for a parameter."
                        raise ModelError(f"{name} is a variable, not a parameter", remedy, node.span)
                    if not creates and algebra.is_pi(node):
                        return algebra.PI
                    if not creates:
                        remedy = suggest(name, [*sorted(self.labels), *self.found.new_parameters], "labels")
                        if not self.labels:
                            remedy = f"Label a parameter first, as in `y ~ {name}*x`."
                        raise ModelError(f"no parameter has the label {name}", remedy, node.span)
                    self.found.new_parameters[name] = node.span
                return Expr("label", name=name)
        return None
