"""Simulation-based calibration: where parameters come from their priors, their ranks among the draws are uniform.

python tests/studies/calibration.py [REPLICATIONS] [FIRST_SEED] [ROWS]

With 16 rows the priors and their Jacobians matter. With 200 the posterior is mostly near enough normal for split HMC.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import mnlfa_lang as mnlfa

MODEL = """
@std_lv
@prior loadings lognormal(0, 0.4)
@prior intercepts normal(0, 1)
@prior residuals gamma(6, 8)[sd]
@prior impact normal(0, 0.5)
@prior dif laplace(0, 0.3)
f =~ y1..y3
f + var(f) + y1 ~ x
"""
ITEMS, THINNING = ("y1", "y2", "y3"), 4


def ranks(seed, rows):
    """As shares, spread evenly over each rank's own interval, and named by the sampler. None if nothing was sampled."""
    rng, x = np.random.default_rng(seed), np.arange(rows) % 2
    truth = {"f~x": rng.normal(0, 0.5), "var(f)~x": rng.normal(0, 0.5), "y1~x": rng.laplace(0, 0.3)}
    factor, data = rng.normal(truth["f~x"] * x, np.exp(truth["var(f)~x"] * x / 2)), {"x": x}
    for item in ITEMS:
        loading, intercept, sd = rng.lognormal(0, 0.4), rng.normal(), rng.gamma(6, 1 / 8)
        truth |= {f"f=~{item}": loading, f"{item}~1": intercept, f"{item}~~{item}": sd**2}
        data[item] = rng.normal(intercept + loading * factor + truth.get(f"{item}~x", 0) * x, sd)
    fit = mnlfa.fit(MODEL, pd.DataFrame(data), estimator="bayes", chains=2, warmup=100, samples=150, seed=seed)
    if "sampling" not in fit.to_dict():
        return None
    draws = fit.draws[list(truth)][::THINNING]
    shares = ((draws < pd.Series(truth)).sum() + rng.random(len(truth))) / (len(draws) + 1)
    return shares.rename(fit.to_dict()["sampling"]["method"])


def main(replications=100, first_seed=0, rows=16):
    warnings.simplefilter("ignore", mnlfa.FitWarning)
    found = [ranks(seed, rows) for seed in range(first_seed, first_seed + replications)]
    table = pd.DataFrame([each for each in found if each is not None])
    print(f"{len(table)} of {replications} were sampled:", table.index.value_counts().to_dict())
    summary = {"mean rank": table.mean(), "in 90%": table.apply(lambda shares: shares.between(0.05, 0.95)).mean()}
    print(pd.DataFrame(summary | {"p": table.apply(lambda shares: stats.kstest(shares, "uniform").pvalue)}).round(3))
    print("All ranks, by tenths:", np.histogram(table, 10, (0, 1))[0], f"in 90%: {summary['in 90%'].mean():.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
