"""Arithmetic on parameters and columns, as plain data: evaluated with NumPy or JAX, and never by `eval`."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from msgspec import Struct

from mnlfa_lang.errors import ModelError, Span, suggest
from mnlfa_lang.syntax import tree as syntax
from mnlfa_lang.syntax.formatter import quote, quote_level, spell

Array = Any  # a NumPy or JAX array

MAX_OPERATIONS = 2000
MAX_DEPTH = 100


class Expr(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """An operation on `args`, or a leaf: a `number`, a `label`, a `data` column, or a `dummy` for one `level`."""

    op: str
    args: tuple[Expr, ...] = ()
    value: float = 0.0
    name: str = ""
    level: str = ""

    def __add__(self, other: Expr) -> Expr:
        return total([self, other])

    def __sub__(self, other: Expr) -> Expr:
        return self + number(-1) * other

    def __mul__(self, other: Expr) -> Expr:
        return product([self, other])

    def __truediv__(self, other: Expr) -> Expr:
        return self * other ** number(-1)

    def __pow__(self, other: Expr) -> Expr:
        return self if other == ONE else ONE if other == ZERO else apply("^", self, other)


def number(value: float) -> Expr:
    return Expr("number", value=float(value))


ZERO, ONE, TWO = number(0), number(1), number(2)
PI = number(math.pi)


def total(parts: list[Expr]) -> Expr:
    constant = sum(part.value for part in parts if part.op == "number")
    return _joined("+", parts, number(constant), ZERO)


def product(parts: list[Expr]) -> Expr:
    constant = math.prod(part.value for part in parts if part.op == "number")
    return _joined("*", parts, number(constant), ONE) if constant else ZERO


def _joined(op: str, parts: list[Expr], constant: Expr, neutral: Expr) -> Expr:
    args = [part for part in parts if part.op != "number"] + [constant] * (constant != neutral)
    return Expr(op, tuple(args)) if len(args) > 1 else args[0] if args else neutral


def apply(op: str, *args: Expr) -> Expr:
    expression = Expr(op, args)
    if any(arg.op != "number" for arg in args):
        return expression
    return number(evaluate(expression, lambda leaf: None))


def _normal_density(x: Expr) -> Expr:
    return apply("exp", number(-0.5) * x**TWO) / number(math.sqrt(2 * math.pi))


# Each function's name in NumPy and JAX, and its derivative.
FUNCTIONS: dict[str, tuple[str, Callable[[Expr], Expr]]] = {
    "exp": ("exp", lambda x: apply("exp", x)),
    "log": ("log", lambda x: ONE / x),
    "log10": ("log10", lambda x: number(1 / math.log(10)) / x),
    "sqrt": ("sqrt", lambda x: number(0.5) / apply("sqrt", x)),
    "abs": ("abs", lambda x: apply("sign", x)),
    "sign": ("sign", lambda x: ZERO),
    "tanh": ("tanh", lambda x: ONE - apply("tanh", x) ** TWO),
    "atanh": ("arctanh", lambda x: ONE / (ONE - x**TWO)),
    "sin": ("sin", lambda x: apply("cos", x)),
    "cos": ("cos", lambda x: ZERO - apply("sin", x)),
    "pnorm": ("ndtr", _normal_density),
    "qnorm": ("ndtri", lambda x: ONE / _normal_density(apply("qnorm", x))),
}
IN_SCIPY = ("ndtr", "ndtri")
SHORTHANDS: dict[str, Callable[[Expr], Expr]] = {
    "I": lambda x: x,
    "plogis": lambda x: (ONE + apply("tanh", x / TWO)) / TWO,
    "dnorm": _normal_density,
    "qlogis": lambda x: apply("log", x / (ONE - x)),
}


def evaluate(expression: Expr, leaf: Callable[[Expr], Array], xp: ModuleType = np) -> Array:
    """Outside a function's domain the value is NaN, which callers check for."""

    def value_of(node: Expr) -> Array:
        if not node.args:
            return node.value if node.op == "number" else leaf(node)
        first, *rest = (value_of(arg) for arg in node.args)
        if node.op == "+":
            return sum(rest, first)
        if node.op == "*":
            return math.prod(rest, start=first)
        if node.op == "^":
            whole = node.args[1].op == "number" and node.args[1].value.is_integer() and abs(node.args[1].value) < 64
            return xp.power(1.0 * first, int(rest[0]) if whole else rest[0])
        name = FUNCTIONS[node.op][0]
        special = "scipy.special" if xp is np else "jax.scipy.special"
        return getattr(importlib.import_module(special) if name in IN_SCIPY else xp, name)(first)

    with np.errstate(all="ignore"):
        return value_of(expression)


@functools.lru_cache(maxsize=65536)
def leaves(expression: Expr) -> tuple[Expr, ...]:
    if not expression.args:
        return () if expression.op == "number" else (expression,)
    return tuple(dict.fromkeys(leaf for arg in expression.args for leaf in leaves(arg)))


def substitute(expression: Expr, replace: Callable[[Expr], Expr]) -> Expr:
    if not expression.args:
        return expression if expression.op == "number" else replace(expression)
    args = [substitute(arg, replace) for arg in expression.args]
    return (
        total(args) if expression.op == "+" else product(args) if expression.op == "*" else apply(expression.op, *args)
    )


@functools.lru_cache(maxsize=65536)
def derivative(expression: Expr, leaf: Expr) -> Expr:
    """Symbolic, so that a new constraint or formula costs no compilation."""
    if expression == leaf or leaf not in leaves(expression):
        return ONE if expression == leaf else ZERO
    args = expression.args
    slopes = [derivative(arg, leaf) for arg in args]
    if expression.op == "+":
        return total(slopes)
    if expression.op == "*":
        return total([product([*args[:at], slope, *args[at + 1 :]]) for at, slope in enumerate(slopes)])
    if expression.op == "^":
        base, power = args
        by_power = ZERO if slopes[1] == ZERO else expression * apply("log", base) * slopes[1]
        return power * base ** (power - ONE) * slopes[0] + by_power
    return FUNCTIONS[expression.op][1](args[0]) * slopes[0]


def from_syntax(node: syntax.Node, leaf: Callable[[syntax.Node], Expr | None]) -> Expr:
    """Read arithmetic. `leaf` gets the first say on every name, call and dummy code."""
    if isinstance(node, syntax.Name | syntax.Text | syntax.Call | syntax.Level) and (known := leaf(node)):
        return known
    match node:
        case syntax.Number():
            return number(float(node.text))
        case syntax.Group():
            return from_syntax(node.operand, leaf)
        case syntax.Signed():
            return number(-1 if node.sign == "-" else 1) * from_syntax(node.operand, leaf)
        case syntax.Chain() if set(node.operators) <= set("+-*/^"):
            first, *rest = (from_syntax(operand, leaf) for operand in node.operands)
            if node.operators == ("^",):
                return first ** rest[0]
            inverse = {"-": lambda part: ZERO - part, "/": lambda part: ONE / part}
            parts = [first, *(inverse[op](part) if op in inverse else part for op, part in zip(node.operators, rest))]
            return total(parts) if node.operators[0] in "+-" else product(parts)
        case syntax.Call(function=function) if function not in FUNCTIONS | SHORTHANDS:
            remedy = suggest(function, FUNCTIONS | SHORTHANDS, "functions")
            raise ModelError(f"there is no function {function}()", remedy, node.span)
        case syntax.Call(function=function, arguments=(argument,)):
            inner = from_syntax(argument, leaf)
            return SHORTHANDS[function](inner) if function in SHORTHANDS else apply(function, inner)
        case syntax.Call():
            raise ModelError(f"{node.function}() takes one argument", "Give it exactly one.", node.span)
    raise ModelError(f"`{spell(node)}` is not arithmetic", "Use numbers, names, + - * / ^ and functions.", node.span)


def bounded(expression: Expr, span: Span) -> Expr:
    """Shared parts can make a short text exponentially long to evaluate, so count them as often as they occur."""
    pending, count = [(expression, 0)], 0
    while pending:
        (part, depth), count = pending.pop(), count + 1
        pending += [(arg, depth + 1) for arg in part.args]
        if count > MAX_OPERATIONS or depth > MAX_DEPTH:
            cause = f"this expands to over {MAX_OPERATIONS:,} operations, or nests over {MAX_DEPTH} deep"
            raise ModelError(cause, "Simplify it.", span)
        if not math.isfinite(part.value):
            raise ModelError("a part of this is not a finite number", "Check its arithmetic.", span)
    return expression


def is_pi(node: syntax.Node) -> bool:
    return isinstance(node, syntax.Name) and node.text == "pi"


def is_constant(node: syntax.Node, with_pi: bool = False) -> bool:
    """`with_pi` takes `pi` for the number within arithmetic. Alone it is a label, like any other Greek letter."""
    parts = [part for part in syntax.walk(node) if part is node or not (with_pi and is_pi(part))]
    named = any(isinstance(part, syntax.Name | syntax.Text | syntax.Range) for part in parts)
    return not named and all(part.function in FUNCTIONS | SHORTHANDS for part in parts if isinstance(part, syntax.Call))


def constant(node: syntax.Node) -> float:
    known = is_constant(node, with_pi=True)
    value = from_syntax(node, lambda leaf: PI if is_pi(leaf) else None).value if known else math.nan
    if not math.isfinite(value):
        raise ModelError(f"`{spell(node)}` is not a finite number", "Write a number, such as 0.5 or 1/3.", node.span)
    return value


def show(expression: Expr) -> str:
    """The expression as model text."""
    args = [f"({show(arg)})" if arg.op in "+*^" or arg.value < 0 else show(arg) for arg in expression.args]
    match expression.op:
        case "number":
            return repr(expression.value).removesuffix(".0")
        case "label":
            return quote(expression.name)
        case "data":
            return f"data({quote(expression.name)})"
        case "dummy":
            return f"data({quote(expression.name)}[{quote_level(expression.level)}])"
        case "+" | "*" | "^":
            return expression.op.join(args)
    return f"{expression.op}({show(expression.args[0])})"
