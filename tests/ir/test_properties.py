"""Seeded random models."""

import contextlib
import random

import pytest

import mnlfa_lang as mnlfa

STATEMENTS = [
    "f ~ male*age", "g ~ f", "g ~ f:male", "x2 ~ f:age", "loading(x5) + var(g) ~ site", "x1 ~~ x4", "cor(x2, x3) ~ age",
    "x7 ~ f + x8", "x8 ~ center(age)", "x3 ~ a*male", "x6 ~ a*male", "x3 ~ 0", "@std_lv", "u1 ~ g", "x9 ~ f:g",
]  # fmt: skip
LEFT = [
    "f",
    "g",
    "x1",
    "x7",
    "u1",
    "o1",
    "a",
    "age",
    "loading(x2)",
    "var(f)",
    "cor(f, g)",
    "threshold(o1, 2)",
    "x1..x3",
]
RELATIONS = ["~", "~", "~", "~", "=~", "~~", "|", ":=", ":~", "==", "<"]
ATOMS = ["f", "g", "x2", "x8", "u1", "a", "b", "age", "male", "site", "site[B]", "t1", "0", "1", "2", "-1", "1e308",
         "NA", '"a"', "x4..x6", "`my score`"]  # fmt: skip
CALLS = ["", "c", "I", "log", "center", "scale", "spline", "data", "start", "lower", "equal", "label"]
DIRECTIVES = ["@group male", "@group site; @equal loadings intercepts", "@ordinal o1", "@nominal o1", "@negbin o1",
              "@std_lv", "@correlations positive", "@categorical male", "@missing 1", "@weights male"]  # fmt: skip
NOISE = [*"\n\n;#!()[]`\"'+-*^~=@,. 0", "..", "\n+ ", " # note\n"]


def expression(rng, depth):
    if not depth or rng.random() < 0.35:
        return rng.choice(ATOMS)
    if rng.random() < 0.3:
        return f"{rng.choice(CALLS)}({', '.join(expression(rng, depth - 1) for _ in range(rng.choice([1, 1, 2])))})"
    return expression(rng, depth - 1) + rng.choice("++***::^/?-") + expression(rng, depth - 1)


def random_model(rng):
    lines = ["f =~ x1 + a*x2 + x3 + o1", "g =~ x4 + b*x5 + u1", *rng.sample(DIRECTIVES, rng.randrange(2))]
    lines += [f"{rng.choice(LEFT)} {rng.choice(RELATIONS)} {expression(rng, 3)}" for _ in range(rng.choice([1, 1, 2]))]
    text = "\n".join(lines)
    for _ in range(rng.choice([0, 0, 1, 2])):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(NOISE) + text[at + rng.randrange(2) :]
    return text


def meaning(model):
    """The parameters, without their order, their places in the text or the numbers of their ties."""

    def key(row):
        return row.slot and (row.slot.kind, row.slot.target, row.slot.sources), row.term, row.group, row.labels

    ties = {row.free: frozenset(key(other) for other in model.parameters if other.free == row.free)
            for row in model.parameters}  # fmt: skip
    return {key(row): (row.value, row.formula, ties[row.free]) for row in model.parameters}, set(model.items)


def exercise(text, data):
    """Whether the text is a model. Nothing but our own errors may be raised on the way."""
    with contextlib.suppress(mnlfa.ParseError):
        tree = mnlfa.parse(text)
        formatted = mnlfa.format_model(tree)
    try:
        model = mnlfa.lower(text, data)
    except mnlfa.MnlfaError as error:
        assert error.remedy and error.cause in str(error), text
        return False
    assert mnlfa.format_model(formatted) == formatted, text
    assert [each.text for each in mnlfa.parse(formatted).comments] == [each.text for each in tree.comments], text
    assert meaning(mnlfa.lower(formatted, data)) == meaning(model), text
    assert mnlfa.Model.from_json(model.to_json()) == model, text
    assert str(model) and isinstance(mnlfa.check(model), list)
    return True


@pytest.mark.parametrize("with_data", [True, False])
def test_random_text_is_a_model_or_a_clear_error(survey, with_data):
    rng = random.Random(0)
    assert sum(exercise(random_model(rng), survey if with_data else None) for _ in range(300)) > 10


def test_the_order_of_statements_does_not_matter(survey):
    rng = random.Random(0)
    for _ in range(30):
        lines = ["f =~ x1 + x2 + x3", "g =~ x4 + x5 + x6", *rng.sample(STATEMENTS, 6)]
        models = [mnlfa.lower("\n".join(rng.sample(lines, len(lines))), survey) for _ in range(2)]
        first, second = (
            {(row.slot.kind, frozenset(row.slot.variables), row.term, row.value) for row in model.parameters}
            for model in models
        )
        assert first == second and models[0].n_free == models[1].n_free, lines


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("f =~ x1..x99999", "too long"),
        ("f =~ x1..x1999", "1,000 items"),
        ("x1..x900 ~~ x1..x900", "20,000 parameters"),
        ("f =~ x1..x900\n" * 500, "names and terms"),
        ("f =~ x1..x900; loading(x1..x900, x1..x900) ~ a", "names and terms"),
        ("y ~ " + "*".join(f"log(a{k})" for k in range(40)), "1,000 columns"),
        ("y ~ " + "a:" * 20 + "a", "power"),
        ("y ~ " + "spline(" * 9 + "a" + ", knots=c(1, 2, 3, 4, 5))[1]" * 9, "operations"),
        ("y ~ a0*x\n" + "".join(f"a{k + 1} := a{k}*a{k}\n" for k in range(50)), "operations"),
        ("y ~ a99*x\n" + "".join(f"a{k} := {'exp(' * 55}a{k + 1}{')' * 55}\n" for k in range(99)), "chain|nests"),
    ],
    ids=range(10),
)
def test_limits(text, cause):
    with pytest.raises(mnlfa.ModelError, match=cause):
        mnlfa.lower(text)
