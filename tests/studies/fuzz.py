"""Random text through the parser, the formatter and lowering, which may raise only the package's own errors.

python tests/studies/fuzz.py [SECONDS [SEED]]
"""

import contextlib
import random
import re
import sys
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import mnlfa_lang as mnlfa
from mnlfa_lang.ir.options import option_table

STATEMENTS = [
    "f ~ male*age", "g ~ f", "g ~ f:male", "x2 ~ f:age", "loading(x5) + var(g) ~ site", "x1 ~~ x4", "cor(x2, x3) ~ age",
    "x7 ~ f + x8", "x8 ~ center(age)", "x3 ~ a*male", "x6 ~ a*male", "x3 ~ 0", "@std_lv", "u1 ~ g", "x9 ~ f:g",
]  # fmt: skip
LEFT = ["f", "g", "x1", "x7", "u1", "o1", "a", "age", "loading(x2)", "var(f)", "cor(f, g)",
        "threshold(o1, 2)", "x1..x3"]  # fmt: skip
RELATIONS = ["~", "~", "~", "~", "=~", "~~", "|", ":=", ":~", "==", "<"]
ATOMS = ["f", "g", "x2", "x8", "u1", "a", "b", "age", "male", "site", "site[B]", "t1", "0", "1", "2",
         "-1", "1e308", "1e999", "often", "grade[8]", "df=3", "knots=c(13, 15)", "NA", '"a"', "x4..x6",
         "`my score`", "pi"]  # fmt: skip
CALLS = ["", "c", "I", "log", "exp", "fixed", "upper", "loading", "var", "cor", "threshold", "center",
         "scale", "spline", "data", "start", "lower", "equal", "label", "pnorm"]  # fmt: skip
DIRECTIVES = ["@group male", "@group site; @equal loadings intercepts", "@ordinal o1", "@nominal o1", "@negbin o1",
              "@std_lv", "@correlations positive", "@categorical male", "@missing 1", "@weights male", "h =~ 0",
              "@group male; group: 0; x1 ~~ u1; group: 1; x1 ~ u1; group: all"]  # fmt: skip
NOISE = [*"\n\n;#!()[]`\"'+-*^~=@,. 0", "..", "\n+ ", " # note\n", *"\u201c\u201d\u2018\u2019\u02dc\u2212\u2026",
         *"\u00a0\u200b\u0301\u2028\u00b2\u0663\u00e9\t\r\0\\{}%$&"]  # fmt: skip
WORDS = ["x1", "x1..x3", "o1", "u1", "f", "site", "often", "male", "grade", "age", "A", "B", "never",
         "0", "1", "2", "7", "-999", ".", "..", "+", '""', "`my score`", "lower=0", "upper=1e99", "x1~1",
         "f=~x2", "1" * 5000, "\u00b2"]  # fmt: skip
TOKEN = re.compile(r"\w+|=~|~~|\.\.|.", re.DOTALL)
REAL_MODELS = [path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parents[1].glob("*/*/*.mnl"))]


def survey():
    random, n = np.random.default_rng(1), 60
    columns = {f"x{k}": random.normal(size=n) for k in range(1, 10)}
    columns |= {f"u{k}": np.roll(np.arange(n) % 2, k) for k in range(1, 4)}
    columns |= {f"o{k}": np.roll(np.arange(n) % 4, k) + 1 for k in range(1, 4)}
    columns |= {"male": np.arange(n) // 30, "age": random.uniform(12, 18, n), "grade": 7 + np.arange(n) % 3}
    columns |= {"site": ["C", "A", "B"] * 20, "often": ["never", "often", "always"] * 20}
    return pd.DataFrame(columns | {"my score": random.normal(size=n)})


def expression(rng, depth):
    if not depth or rng.random() < 0.35:
        return rng.choice(ATOMS)
    if rng.random() < 0.3:
        return f"{rng.choice(CALLS)}({', '.join(expression(rng, depth - 1) for _ in range(rng.choice([1, 1, 2])))})"
    return expression(rng, depth - 1) + rng.choice("++***::^/?-") + expression(rng, depth - 1)


def directive(rng):
    name, option = rng.choice([entry for entry in option_table().items() if entry[0] != "data"])
    return " ".join([f"@{name}", *rng.choices(option.choices or WORDS, k=rng.choice([0, 1, 1, 1, 2, 3, 5]))])


def written_model(rng):
    lines = ["f =~ x1 + a*x2 + x3 + o1", "g =~ x4 + b*x5 + u1", *rng.sample(DIRECTIVES, rng.randrange(2))]
    lines += rng.sample(STATEMENTS, rng.randrange(3))
    for _ in range(rng.choice([1, 1, 2])):
        left = rng.choice(LEFT) if rng.random() < 0.8 else expression(rng, 2)
        relation = f"{left} {rng.choice(RELATIONS)} {expression(rng, rng.randrange(5))}"
        lines.append(relation if rng.random() < 0.75 else directive(rng))
    return "\n".join(lines)


def random_model(rng):
    """A model from the grammar or from the test suite, with a few tokens changed. None names a file."""
    text = written_model(rng) if rng.random() < 0.7 else re.sub("@data.*", "", rng.choice(REAL_MODELS))
    tokens = TOKEN.findall(text) or [""]
    for _ in range(rng.choice([0, 0, 1, 1, 2, 4])):
        at = rng.randrange(len(tokens))
        new = rng.choice(rng.choice([NOISE, NOISE, tokens, ATOMS, WORDS, [""]]))
        tokens[at] = new + rng.choice(["", tokens[at]])
    return "".join(tokens)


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


def main(seconds=600, seed=0):
    warnings.simplefilter("error")
    rng, frame, end = random.Random(seed), survey(), time.monotonic() + seconds
    tried = lowered = slowest = 0
    failures = {}
    while (start := time.monotonic()) < end:
        text, tried = random_model(rng), tried + 1
        try:
            lowered += exercise(text, rng.choice([frame, frame, list(frame), None]))
        except Exception as error:
            place = tuple(traceback.extract_tb(error.__traceback__)[-1][:2])
            if failures.setdefault(place, text) is text:
                print(repr(text[:600]), traceback.format_exc(limit=-3)[:1500], sep="\n", flush=True)
        slowest = max(slowest, time.monotonic() - start)
    print(f"{tried} texts, {lowered} of them models; {len(failures)} kinds of failure; slowest {slowest:.2f} s")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
