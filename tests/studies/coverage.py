"""How often 95% intervals hold the true value: `python tests/studies/coverage.py [REPLICATIONS]`.

The data are drawn here in NumPy, not by the package.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import mnlfa_lang as mnlfa

MODEL = """
@std_lv
@ordinal o1 o2
f =~ c1 + c2 + b1 + b2 + o1 + o2
f + var(f) ~ treated + age
c2 + loading(c2) + var(c2) ~ age
b2 + loading(b2) ~ treated
o2 ~ age
"""
TRUTH = pd.Series({
    "f~treated": 0.4, "f~age": 0.3, "var(f)~treated": 0.3, "var(f)~age": -0.2,
    "f=~c1": 0.8, "c1~1": 0.5, "c1~~c1": 0.5,
    "f=~c2": 0.7, "c2~1": -0.3, "c2~~c2": 0.6, "c2~age": 0.2, "loading(f,c2)~age": 0.1, "var(c2)~age": 0.2,
    "f=~b1": 1.5, "b1|t1": 0.8,
    "f=~b2": 1.2, "b2|t1": -0.4, "b2~treated": -0.5, "loading(f,b2)~treated": 0.3,
    "f=~o1": 1.6, "o1|t1": -1.0, "o1|t2": 1.0,
    "f=~o2": 1.3, "o2|t1": -0.5, "o2|t2": 1.5, "o2~age": -0.3,
})  # fmt: skip
N_CLUSTERS, CLUSTER_SIZE = 100, 10
SHARED = 0.25  # of the variance of the factor and of each continuous item's residual, in the clustered design
MISSING = 0.1


def draw(rng, clustered):
    """With clusters, whole ones are treated. Each person's own distribution is the same in both designs."""
    n = N_CLUSTERS * CLUSTER_SIZE
    school, share = np.arange(n) // CLUSTER_SIZE, SHARED * clustered
    data = {"school": school, "treated": (school if clustered else np.arange(n)) % 2, "age": rng.normal(size=n)}

    def noise():
        return np.sqrt(share) * rng.normal(size=N_CLUSTERS)[school] + np.sqrt(1 - share) * rng.normal(size=n)

    def effects(left):
        return sum(TRUTH.get(f"{left}~{name}", 0) * data[name] for name in ("treated", "age"))

    factor = effects("f") + np.exp(effects("var(f)") / 2) * noise()
    for item in ("c1", "c2", "b1", "b2", "o1", "o2"):
        predictor = effects(item) + (TRUTH[f"f=~{item}"] + effects(f"loading(f,{item})")) * factor
        if item.startswith("c"):
            sd = np.sqrt(TRUTH[f"{item}~~{item}"] * np.exp(effects(f"var({item})")))
            responses = TRUTH[f"{item}~1"] + predictor + sd * noise()
        else:
            responses = np.digitize(rng.logistic(predictor), TRUTH.filter(like=f"{item}|"))
        data[item] = np.where(rng.random(n) < MISSING, np.nan, responses)
    return pd.DataFrame(data)


def covered(seed, clustered):
    """By parameter. A fit that cannot be trusted covers nothing."""
    data = draw(np.random.default_rng([clustered, seed]), clustered)
    fit = mnlfa.fit(MODEL, data, **({"cluster": "school"} if clustered else {}))
    found = fit.parameters.loc[TRUTH.index]
    return TRUTH.between(found["lower"], found["upper"]) & fit.trustworthy


def main(replications):
    warnings.simplefilter("ignore", mnlfa.FitWarning)
    percent = pd.DataFrame({
        name: 100 * sum(covered(seed, clustered) for seed in range(replications)) / replications
        for name, clustered in (("plain", 0), ("clustered", 1))
    })  # fmt: skip
    print(pd.concat([percent, percent.agg(["mean", "min", "max"])]).round(1).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
