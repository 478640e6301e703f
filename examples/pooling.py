"""Pooling three simulated studies that gave different items, to put everyone on one scale.

An item that a study did not give is missing there. The shared items link the studies, and one of them, y4, is
easier in study C. The mean of the items given puts B below A, as B's items are harder; the scores do not.
"""

import numpy as np
import pandas as pd

import mnlfa_lang as mnlfa

GIVEN = {"A": range(1, 7), "B": range(3, 9), "C": range(3, 11)}  # the items' numbers
TRUTH = """
f =~ 1.6*y1 + 1.4*y2 + 1.8*y3 + 1.5*y4 + 1.7*y5 + 1.3*y6 + 1.6*y7 + 1.9*y8 + 1.4*y9 + 1.5*y10
y1 + y2 | -1.5*t1; y3 + y4 | -0.3*t1; y5 + y6 | 0.3*t1; y7..y10 | 1.5*t1
f ~ 0.4*study[B] + 0.8*study[C] + 0.3*age
y4 ~ 1.2*study[C]
"""


def studies(n=800, seed=1):
    """Each study's own table, with the factor in `true`."""
    people = pd.DataFrame({"study": np.repeat(list(GIVEN), n), "age": np.tile(np.linspace(-2, 2, n), len(GIVEN))})
    drawn = mnlfa.simulate(TRUTH, people, seed=seed, factors=True).rename(columns={"f": "true"})
    return [rows[["study", "age", "true", *(f"y{k}" for k in GIVEN[name])]] for name, rows in drawn.groupby("study")]


def main():
    pooled = pd.concat(studies(), ignore_index=True)
    tests = mnlfa.dif("f =~ y1..y10; f ~ age", pooled, by="study", anchors="y3,y5", follow_ups=False, std_lv=True)
    print(tests, end="\n\n")

    fit = mnlfa.fit(tests.model, pooled)
    people = pooled.assign(score=fit.scores()["f"], item_mean=pooled.filter(regex=r"^y\d").mean(axis=1))
    means = people.groupby("study")[["true", "score", "item_mean"]].mean()
    print(means.round(2))
    return tests, means


if __name__ == "__main__":
    main()
