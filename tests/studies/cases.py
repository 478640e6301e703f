"""Random identified models with their data. Ten seeds in a row share a structure, so that they compile once."""

import itertools
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

import mnlfa_lang as mnlfa

CASES_A_STRUCTURE = 10
FAMILIES = {
    "continuous": 0.38, "binary": 0.25, "ordinal": 0.17, "gpcm": 0.04,
    "nominal": 0.04, "poisson": 0.04, "negbin": 0.04, "censored": 0.04,
}  # fmt: skip
# Each is a mean and an SD: standard units, adolescents' and adults' ages, a year of birth, an income, a concentration.
COVARIATE_UNITS = [(0, 1), (15, 1.7), (45, 12), (1980, -10), (5e4, 2e4), (3e-6, 1e-6)]
ITEM_UNITS = [(0, 1), (3, 1), (100, 15), (650, 120), (5e4, 2e4), (0.02, 0.003)]


class Structure(NamedTuple):
    items: dict[str, list[str]]  # by factor
    families: dict[str, str]
    n_categories: int
    link: str
    feature: str


class Case(NamedTuple):
    """`truth` has the true values as starts and goes with `plain`; `text` has none and goes with `raw`."""

    truth: str
    plain: pd.DataFrame
    text: str
    raw: pd.DataFrame
    units: dict[str, tuple[float, float]]  # raw = mean + SD x plain


def draw_structure(number):
    rng = np.random.default_rng([0, number])
    n_factors = rng.choice([1, 2, 3, 4], p=[0.4, 0.35, 0.15, 0.1])
    pool = rng.choice(list(FAMILIES), rng.choice([1, 2, 3], p=[0.5, 0.4, 0.1]), p=list(FAMILIES.values()))
    items = {
        f: [f"{f}{at}" for at in range(1, 1 + rng.integers(4, 9 if n_factors < 3 else 6))] for f in "fghk"[:n_factors]
    }
    families = {item: str(rng.choice(pool)) for each in items.values() for item in each}
    feature = rng.choice(["none", "cross-loading", "path", "residual covariance"], p=[0.55, 0.1, 0.2, 0.15])
    return Structure(
        items, families, int(rng.integers(3, 6)), str(rng.choice(["logit"] * 4 + ["probit"])), str(feature)
    )


class _Writer:
    """The statements of a model, with each true value as a start."""

    def __init__(self, structure, rng):
        self.structure, self.rng = structure, rng
        self.covariates = list(rng.permutation(["x", "z", "male", "site"])[: rng.integers(1, 4)])
        self.lines = [f"@link {structure.link}"]
        for factor, items in structure.items.items():
            self.factor(factor, items)
        self.relations()

    def value(self, low, high):
        return f"{self.rng.uniform(low, high):.3f}?"

    def effects(self, left, covariates, size, squared=False):
        terms = [term for name in covariates for term in (["site[B]", "site[C]"] if name == "site" else [name])]
        sizes = {term: size / 2 if term in "xz" else size for term in terms}
        sizes |= {"x^2": size / 8} if squared and "x" in terms else {}
        self.lines += [f"{left} ~ {self.value(-limit, limit)}{term}" for term, limit in sizes.items()]

    def some(self, chance):
        return [name for name in self.covariates if self.rng.random() < chance]

    def loading(self, item):
        ranges = {"continuous": (0.4, 1.1), "censored": (0.4, 1.1), "poisson": (0.25, 0.6), "negbin": (0.3, 0.7)}
        ranges |= {"gpcm": (0.5, 1.3), "nominal": (0.5, 1.1)}
        cumulative = (0.8, 2.4) if self.structure.link == "logit" else (0.5, 1.4)
        return self.rng.uniform(*ranges.get(self.structure.families[item], cumulative))

    def factor(self, factor, items):
        rng = self.rng
        loadings = [self.loading(item) * (-1 if rng.random() < 0.15 else 1) for item in items]
        loadings[0] *= 0.2 if rng.random() < 0.1 else 1  # a weak marker
        self.lines.append(f"{factor} =~ " + " + ".join(f"{size:.3f}?{item}" for size, item in zip(loadings, items)))
        squared = rng.random() < 0.15
        self.effects(factor, self.some(0.8), 0.7, squared)
        self.effects(f"var({factor})", self.some(0.5), 0.5, squared and rng.random() < 0.5)
        with_dif = rng.permutation(len(items))[: rng.integers(0, len(items) // 2 + 1)]
        for at, item in enumerate(items):
            self.item(item)
            if at in with_dif:
                self.effects(item, shifting := self.some(0.6), 0.6 * abs(loadings[at]))
                tilting = [name for name in shifting if rng.random() < 0.5]
                self.effects(f"loading({factor}, {item})", tilting, 0.3 * abs(loadings[at]))

    def item(self, item):
        family, rng = self.structure.families[item], self.rng
        self.lines.append(f"@{family} {item}" + " lower=0" * (family == "censored"))
        if family in ("continuous", "censored"):
            self.lines.append(f"{item} ~ {self.value(0, 1)}1; {item} ~~ {self.value(0.2, 1)}{item}")
            self.effects(f"var({item})", self.some(0.1), 0.5)
        elif family in ("poisson", "negbin"):
            self.lines.append(f"{item} ~ {self.value(0, 1.5)}1")
            self.lines += [f"{item} | {self.value(0.1, 0.8)}dispersion"] * (family == "negbin")
        else:
            count = 1 if family == "binary" else self.structure.n_categories - 1
            gaps = np.cumsum(rng.uniform(0.6, 1.5, count))
            cuts = gaps - gaps.mean() + rng.uniform(-1, 1) * (2.2 if family == "binary" else 0.8)
            cuts *= 0.6 if self.structure.link == "probit" or family in ("gpcm", "nominal") else 1
            self.lines += [f"{item} | {cut:.3f}?t{at}" for at, cut in enumerate(cuts, 1)]
            if family == "nominal":
                self.lines += [f"{item} | {self.value(at - 0.4, at + 0.4)}s{at}" for at in range(1, count)]

    def relations(self):
        items, feature, rng = self.structure.items, self.structure.feature, self.rng
        factors = list(items)
        if feature == "path" and len(factors) > 1:
            outcome = factors.pop()
            self.lines += [f"{outcome} ~ {self.value(-0.2, 0.5)}{factor}" for factor in factors]
        general = dict(zip(factors, rng.uniform(0.2, 0.9, len(factors)) * rng.choice([1, 1, 1, -1], len(factors))))
        for first, second in itertools.combinations(factors, 2):
            self.lines.append(f"{first} ~~ {general[first] * general[second]:.3f}?{second}")
            self.effects(f"cor({first}, {second})", self.some(0.25), 0.15)
        if feature == "cross-loading" and len(items) > 1:
            self.lines.append(f"g =~ {self.loading(items['f'][-1]) / 2:.3f}?{items['f'][-1]}")
        normal = [item for item, family in self.structure.families.items() if family == "continuous"]
        if feature == "residual covariance" and len(normal) > 4:
            self.lines.append(f"{normal[1]} ~~ {self.value(-0.05, 0.12)}{normal[-1]}")


def draw_case(seed):
    structure, rng = draw_structure(seed // CASES_A_STRUCTURE), np.random.default_rng([1, seed])
    n = round(np.exp(rng.uniform(np.log(150), np.log(5000))))
    covariates = pd.DataFrame({
        "x": rng.normal(size=n),
        "z": (rng.gamma(6, size=n) - 6) / np.sqrt(6),
        "male": 1 * (rng.random(n) < rng.uniform(0.25, 0.75)),
        "site": rng.choice(list("ABC"), n, p=[0.45, 0.35, 0.2]),
    })  # fmt: skip
    while True:  # true correlations that are impossible together describe no population
        statements = "\n".join(_Writer(structure, rng).lines)
        try:
            plain = mnlfa.simulate(f"@std_lv\n{statements}", covariates, seed=seed)
            break
        except mnlfa.ModelError as error:
            if "positive definite" not in error.cause:
                raise
    items = list(structure.families)
    plain[items] = plain[items].astype(float).mask(rng.random((n, len(items))) < rng.uniform(-0.1, 0.4))
    units = {name: COVARIATE_UNITS[rng.integers(len(COVARIATE_UNITS))] for name in "xz"}
    units |= {
        item: ITEM_UNITS[rng.integers(len(ITEM_UNITS))] for item in items if structure.families[item] == "continuous"
    }
    raw = plain.assign(**{name: mean + sd * plain[name] for name, (mean, sd) in units.items()})
    text = "@std_lv\n" * (rng.random() < 0.6) + re.sub(r"-?[\d.]+\?", "", statements)
    return Case(f"@std_lv\n{statements}", plain, text, raw, units)
