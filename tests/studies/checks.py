"""How often the tests of fit reject: `python tests/studies/checks.py [SEED] [WORD ...]`.

The data are drawn here in NumPy, not by the package. Words choose the designs whose names have them all.
"""

import sys
import time
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit, ndtr

import mnlfa_lang as mnlfa

SHARED = 0.2  # of the variance of the factor and of each item's residual, within a cluster
ODD = "y3"  # the item that has the omitted DIF


@dataclass(frozen=True)
class Design:
    replications: int
    n_items: int = 10
    n: int = 600
    missing: bool = False
    weights: bool = False
    clusters: int = 0
    omitted: str = ""


DESIGNS = {
    "true": Design(600),
    "true, 20 items": Design(300, n_items=20),
    "true, missing at random": Design(400, missing=True),
    "true, weights": Design(400, weights=True),
    "true, 75 clusters": Design(400, clusters=75),
    "true, all three": Design(400, missing=True, weights=True, clusters=75),
    "true, 20 clusters": Design(200, clusters=20),
    "omitted curved impact": Design(100, omitted="impact"),
    "omitted factor": Design(50, omitted="factor"),
    "omitted linear DIF": Design(50, omitted="linear"),
    "omitted U-shaped DIF": Design(50, omitted="U"),
}


def model(design, categorical):
    items = f"y1..y{design.n_items}"
    return f"""
        @std_lv
        {f"@ordinal y6..y{design.n_items}" * categorical}
        f =~ {items}
        f + var(f) ~ male + age
        y2 + loading(y2) ~ age
        y7 ~ male
    """


def draw(rng, design, categorical):
    """Categorical items are five binary ones and the rest with four categories. Omitted DIF has an SD of 0.4."""
    n, school = design.n, np.arange(design.n) * design.clusters // design.n
    share = SHARED * bool(design.clusters)

    def noise():
        return np.sqrt(share) * rng.normal(size=school[-1] + 1)[school] + np.sqrt(1 - share) * rng.normal(size=n)

    male, age = rng.integers(2, size=n), rng.uniform(-np.sqrt(3), np.sqrt(3), n).round(1)
    curve = (age**2 - 1) / np.sqrt(0.8)
    factor = 0.3 * male + 0.3 * age + np.exp((0.2 * male - 0.2 * age) / 2) * noise()
    factor += 0.5 * curve * (design.omitted == "impact")
    second = 0.7 * noise() * (design.omitted == "factor")
    data = {"school": school, "male": male, "age": age}
    for at in range(1, design.n_items + 1):
        shift = {2: 0.2 * age, 3: 0.4 * {"linear": age, "U": curve}.get(design.omitted, 0), 7: -0.3 * male}.get(at, 0)
        loading = (0.7, 0.9, 1.1)[at % 3] + 0.1 * age * (at == 2)
        predictor = shift + loading * factor + second * (at > design.n_items - 4)
        if categorical:  # 1.7 puts both kinds of item on about one scale
            cuts = [0.6 * (at - 3)] if at <= 5 else np.array([-1.5, 0, 1.5]) + 0.4 * (at % 4 - 1)
            data[f"y{at}"] = 1.0 * np.digitize(1.7 * predictor + logit(ndtr(noise())), cuts)
        else:
            data[f"y{at}"] = predictor + noise()
    data = pd.DataFrame(data)
    if design.weights:  # they depend on a covariate and on chance, with a design effect of about 1.3
        data["w"] = np.exp(0.3 * age + 0.4 * rng.normal(size=n))
    if design.missing:  # three times as often where y1 is high, and 20% on average
        chance = np.where(data["y1"] > data["y1"].mean(), 0.3, 0.1)
        for at in range(2, design.n_items + 1):
            data.loc[rng.random(n) < chance, f"y{at}"] = np.nan
    return data


def replicate(rng, design, categorical):
    options = {"weights": "w"} if design.weights else {}
    options |= {"cluster": "school"} if design.clusters else {}
    fit = mnlfa.fit(model(design, categorical), draw(rng, design, categorical), **options)
    if not fit.trustworthy:
        return {}
    overall, along = fit.overall_fit(), fit.dif_along("age").items
    biased = design.omitted in ("linear", "U")
    fair = along.drop(ODD) if biased else along
    return {
        "overall": overall.p < 0.05,
        "fair item": (fair["p"] < 0.05).mean(),
        "any fair item flagged": fair["flagged"].any(),
        "biased item flagged": along.loc[ODD, "flagged"] if biased else np.nan,
    }


def main(seed, words):
    warnings.simplefilter("ignore", mnlfa.FitWarning)
    rows = {}
    for categorical, kind in enumerate(("continuous", "categorical")):
        for number, (name, design) in enumerate(DESIGNS.items()):
            if all(word in f"{kind} {name}" for word in words):
                rng, start = np.random.default_rng([seed, categorical, number]), time.process_time()
                found = pd.DataFrame(
                    [replicate(rng, design, categorical) for _ in range(design.replications)], dtype=float
                )
                counts = {"fits": found["overall"].count(), "seconds": time.process_time() - start}
                rows[kind, name] = counts | dict(100 * found.mean())
                print(kind, name, *np.round(list(rows[kind, name].values()), 1), file=sys.stderr)
    print(pd.DataFrame(rows).T.round(1).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0, sys.argv[2:])
