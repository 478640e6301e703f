"""Structural models with small variances, and resamples of real data. The continuous ones are lavaan models too.

A writer returns statements in which each true value is a start, as in `0.7?y1`. Ten seeds in a row share a shape.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from cases import CASES_A_STRUCTURE, Case

import mnlfa_lang as mnlfa

EXAMPLES = Path(__file__).parents[2] / "examples"
HOLZINGER = "visual =~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6\nspeed =~ x7 + x8 + x9\n"
BFI = "\n".join(f"{f.lower()} =~ " + " + ".join(f"{f}{k}" for k in (2, 3, 4, 5)) for f in "ACN")
DEMOCRACY = """ind60 =~ x1 + x2 + x3; dem60 =~ y1 + y2 + y3 + y4; dem65 =~ y5 + y6 + y7 + y8
dem60 ~ ind60; dem65 ~ ind60 + dem60; y1 ~~ y5; y2 ~~ y4 + y6; y3 ~~ y7; y4 ~~ y8; y6 ~~ y8"""
REAL = [
    ("holzinger", HOLZINGER + "g =~ visual + textual + speed"),
    ("holzinger", HOLZINGER + "textual ~ visual + age; speed ~ textual + visual"),
    ("holzinger", HOLZINGER + "@group school\n@equal loadings intercepts"),
    ("democracy", DEMOCRACY),
    ("bfi", BFI + "\ng =~ a + c + n"),
    ("bfi", "i =~ 1*N1 + 1*N2 + 1*N3 + 1*N4; s =~ 0*N1 + 1*N2 + 2*N3 + 3*N4"),
    ("bfi", BFI + "\n@group female\n@equal loadings"),
]


class Writer:
    """`shape` draws what ten seeds share, and `rng` the values."""

    def __init__(self, shape, rng):
        self.shape, self.rng, self.lines, self.items = shape, rng, [], []
        self.ordinal = shape.random() < 0.2

    def value(self, low, high):
        return f"{self.rng.uniform(low, high):.5f}?"

    def variance(self, name, usual, small=0.5):
        """With the chance `small`, it is from a fifth to a thousandth of the usual."""
        size = usual * (10 ** self.rng.uniform(-3, -0.7) if self.rng.random() < small else self.rng.uniform(0.5, 1.5))
        self.lines.append(f"{name} ~~ {size:.6f}?{name}")
        return size

    def residuals(self, items, thresholds=True):
        self.items += items
        for item in items:
            if not self.ordinal:
                self.variance(item, 0.5, small=0.04)
            elif thresholds:
                self.lines.append(f"@ordinal {item}\n{item} | {self.value(-1.5, -0.3)}t1 + {self.value(0.3, 1.5)}t2")

    def factor(self, name, count):
        items = [f"{name}{at}" for at in range(1, count + 1)]
        self.lines.append(f"{name} =~ {items[0]} + " + " + ".join(self.value(0.6, 1.3) + each for each in items[1:]))
        self.residuals(items)
        return items

    def growth(self):
        self.ordinal, waves = False, range(self.shape.integers(4, 7))
        if self.shape.random() < 0.5:
            names = [f"y{time}" for time in waves]
            self.lines.append(" + ".join(names) + " ~ 0*1\ni ~ 1?1")
            self.residuals(names)
        else:
            names = [f"f{time}" for time in waves]
            for time, name in enumerate(names):
                self.lines.append(f"{name} =~ a{time} + 0.8?b{time} + lb*b{time} + 1.1?c{time} + lc*c{time}")
                self.lines += [f"{item}{time} ~ 1?1 + i{item}*1" for item in "abc"]
                self.variance(name, 0.2, small=0.2)
                self.residuals([f"{item}{time}" for item in "abc"])
        powers = {"i": 0, "s": 1, "q": 2} if len(waves) > 4 and self.shape.random() < 0.3 else {"i": 0, "s": 1}
        sizes = {name: self.variance(name, 0.1**power, small=0.7 * bool(power)) for name, power in powers.items()}
        for name, power in powers.items():
            self.lines.append(f"{name} =~ " + " + ".join(f"{time**power}*{y}" for time, y in enumerate(names)))
            self.lines += [f"{name} ~ {self.value(-0.2, 0.2)}1"] * bool(power)
        self.lines.append(f"i ~~ {self.rng.uniform(-0.9, 0.9) * np.sqrt(sizes['i'] * sizes['s']):.6f}?s")
        if self.shape.random() < 0.4:
            self.lines += [f"{name} ~ {self.value(-0.1, 0.1)}x" for name in powers]

    def second_order(self):
        factors = "fghk"[: self.shape.integers(3, 5)]
        for name in factors:
            self.factor(name, self.shape.integers(3, 5))
            self.variance(name, 0.5, small=0.3)
        self.lines.append("top =~ f + " + " + ".join(self.value(0.6, 1.3) + name for name in factors[1:]))
        self.variance("top", 1 + self.ordinal, small=0)

    def mediation(self):
        for name in "fmo":
            self.factor(name, self.shape.integers(3, 5))
            self.variance(name, 1 + self.ordinal, small=0.35 * (name != "f"))
        self.lines.append(f"m ~ {self.value(0.2, 0.9)}f\no ~ {self.value(-0.5, 0.8)}m + {self.value(-0.3, 0.5)}f")

    def bifactor(self):
        factors = "fhk"[: self.shape.integers(2, 4)]
        for name in factors:
            self.factor(name, 4)
            self.variance(name, 0.5 + self.ordinal, small=0.25)
        extra = ["u1", "u2", "u3"]  # items of the general factor alone, as in Eid's S-1 model
        self.residuals(extra)
        self.lines.append("g =~ u1 + " + " + ".join(self.value(0.6, 1.3) + y for y in self.items if y != "u1"))
        self.variance("g", 1 + self.ordinal, small=0)
        self.lines += [f"{a} ~~ 0*{b}" for at, a in enumerate("g" + factors) for b in factors[at:]]

    def groups(self):
        for name in "fh":
            self.factor(name, self.shape.integers(3, 5))
        sizes = [self.variance(name, 1 + self.ordinal, small=0) for name in "fh"]
        self.lines.append(f"f ~~ {self.rng.choice([0.3, 0.8, 0.95, 0.99]) * np.sqrt(np.prod(sizes)):.5f}?h")
        equal = self.shape.choice(["", "\n@equal loadings", "\n@equal loadings intercepts"])
        return f"@group site{equal}"


WRITERS = [Writer.growth, Writer.growth, Writer.second_order, Writer.mediation, Writer.bifactor, Writer.groups]


def draw_structural_case(seed):
    shape, rng = np.random.default_rng([2, seed // CASES_A_STRUCTURE]), np.random.default_rng([3, seed])
    if (kind := shape.integers(len(WRITERS) + 1)) == len(WRITERS):
        name, text = REAL[shape.integers(len(REAL))]
        data = pd.read_csv(EXAMPLES / f"{name}.csv")
        data = data.iloc[rng.integers(len(data), size=min(len(data), rng.integers(150, 600)))].reset_index(drop=True)
        return Case(text, data, text, data, {})
    writer, n = Writer(shape, rng), round(np.exp(rng.uniform(np.log(150), np.log(2000))))
    directives = WRITERS[kind](writer) or ""
    truth = "\n".join(writer.lines)
    data = mnlfa.simulate(truth, pd.DataFrame({"x": rng.normal(size=n), "site": rng.choice(list("ABC"), n)}), seed=seed)
    items = writer.items
    data[items] = data[items].astype(float).mask(rng.random((n, len(items))) < rng.uniform(-0.2, 0.2))
    return Case(f"{directives}\n{truth}", data, directives + "\n" + re.sub(r"-?[\d.]+\?", "", truth), data, {})
