"""How often a study's unused categories are refused, when it had the same response scale and when it had another.

python tests/studies/response_scales.py REPLICATIONS SEED
"""

import sys

import numpy as np
import pandas as pd

import mnlfa_lang as mnlfa

MODEL = "@ordinal y1..y8\nf =~ y1..y8; f ~ study"


def pooled(rng, n, mean=0.0, sd=1.0, shift=0.0, thresholds=(-2, -0.7, 0.7, 2), loading=1.5):
    """1,000 people in study A and `n` in study B, on eight items of five categories. B's first item has DIF."""
    in_b = np.arange(1000 + n) >= 1000
    trait = np.where(in_b, mean + sd * rng.normal(size=len(in_b)), rng.normal(size=len(in_b)))
    latent = loading * trait[:, None] + rng.logistic(size=(len(in_b), 8)) + rng.uniform(-0.5, 0.5, 8)
    latent[in_b, 0] += shift
    frame = pd.DataFrame(1 + np.digitize(latent, thresholds), columns=[f"y{at}" for at in range(1, 9)])
    return frame.assign(study=np.where(in_b, "B", "A"))


def any_study(rng):
    """Small or large, far lower or higher, narrower or wider, with DIF and with rare categories."""
    thresholds = rng.uniform(-3, 1) + np.cumsum(rng.uniform(0.2, 2, 4)) - 1
    n = round(10 ** rng.uniform(1, 3.5))
    return pooled(rng, n, rng.uniform(-2.5, 1.5), rng.uniform(0.5, 1.4), rng.normal(), thresholds, rng.uniform(0.7, 3))


def on_four_points(frame, items):
    frame.loc[frame["study"] == "B", items] = frame[items].clip(upper=4)
    return frame


def is_refused(frame):
    try:
        mnlfa.lower(MODEL, frame)
    except mnlfa.DataError as error:
        return "another response scale" in error.cause
    return False


if __name__ == "__main__":
    count, rng = int(sys.argv[1]), np.random.default_rng(int(sys.argv[2]))
    empty = refused = 0
    for frame in (any_study(rng) for _ in range(count)):
        empty += (frame.groupby("study").nunique().nunique() > 1).any()
        refused += is_refused(frame)
    print(f"the same scale: {refused} of {count} refused; in {empty} a study left a category empty")
    for items in (["y1"], [f"y{at}" for at in range(1, 9)]):
        for n in (25, 50, 100, 200):
            share = np.mean([is_refused(on_four_points(pooled(rng, n), items)) for _ in range(count // 20)])
            print(f"{len(items)} of 8 items on four points, {n} people: {share:.0%} refused")
