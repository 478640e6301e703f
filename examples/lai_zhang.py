"""Selecting job applicants by the mini-IPIP: the example of Lai and Zhang (2022), from their summary statistics.

Lai, M. H. C., and Zhang, Y. (2022). Classification accuracy of multidimensional tests: Quantifying the impact of
noninvariance. The data are from the Eugene-Springfield Community Sample (Goldberg), through Ock et al. (2020).

Their Table 2 has two decimals, so the results differ a little from their Tables 3 and 4, which are printed beside them.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import mnlfa_lang as mnlfa

MODEL = """
@group sex
@equal loadings intercepts residuals
@partial a2~1, e6~1, n1~1, n2~1, c8~~c8, n1~~n1, n2~~n2
@std_lv

A =~ a2 + a5 + a7 + a9
C =~ c3 + c4 + c8 + c9
E =~ e1 + e4 + e6 + e7
N =~ n1 + n2 + n6 + n8
O =~ i2 + i8 + i9 + i10

a2 ~~ a5 + e7
e4 ~~ e7
i2 ~~ i10
i8 ~~ i9
a9 ~~ i9
c3 ~~ e6
e7 ~~ n2
"""
WEIGHTS = {"A": 0.0325, "C": 0.1795, "E": 0.4693, "N": -0.1951, "O": 0.1236}
SIZES = {"female": 325, "male": 239}

INDICES = ["proportion_selected", "success_ratio", "sensitivity", "specificity"]
PUBLISHED = {
    ("all five", "invariant", "female"): [0.252, 0.748, 0.749, 0.915],
    ("all five", "invariant", "male"): [0.248, 0.743, 0.742, 0.915],
    ("all five", "fitted", "female"): [0.260, 0.732, 0.758, 0.907],
    ("all five", "fitted", "male"): [0.240, 0.759, 0.733, 0.923],
    ("all five", "matched", "male"): [0.243, 0.764, 0.739, 0.923],
    ("E", "invariant", "female"): [0.247, 0.714, 0.715, 0.906],
    ("E", "invariant", "male"): [0.253, 0.715, 0.714, 0.903],
    ("E", "fitted", "female"): [0.267, 0.691, 0.748, 0.891],
    ("E", "fitted", "male"): [0.233, 0.738, 0.680, 0.918],
    ("N", "invariant", "female"): [0.261, 0.741, 0.734, 0.908],
    ("N", "invariant", "male"): [0.239, 0.708, 0.717, 0.909],
    ("N", "fitted", "female"): [0.238, 0.756, 0.683, 0.921],
    ("N", "fitted", "male"): [0.262, 0.693, 0.768, 0.895],
}
# Their Table 4 comes from a separate model for each dimension, unlike `each_factor=True`.
SEPARATE = {
    "E": "E =~ e1 + e4 + e6 + e7\n@partial e6~1",
    "N": "N =~ n1 + n2 + n6 + n8\n@partial n1~1, n2~1, n1~~n1, n2~~n2",
}


def moments() -> mnlfa.Moments:
    """Women's correlations are above the diagonal, and men's below it."""
    table = pd.read_csv(Path(__file__).with_name("lai-zhang-table-2.csv"), index_col="item")
    both, covariances = table[table.index].to_numpy(), {}
    for sex, half in (("female", np.triu(both, 1)), ("male", np.tril(both, -1))):
        sd = table[f"{sex}_sd"]
        matrix = (half + half.T + np.eye(len(table))) * np.outer(sd, sd)
        covariances[sex] = pd.DataFrame(matrix, table.index, table.index)
    return mnlfa.Moments(covariances, SIZES, {sex: table[f"{sex}_mean"] for sex in SIZES})


def classified(model: str, weights: dict[str, float]):
    # The weights apply on the fitted scale, and theirs gives the men's factors a variance of 1.
    fit = mnlfa.fit(model, moments(), reference={"sex": "male"})
    return mnlfa.classify(fit, select=0.25, factor_weights=weights, mixing="equal", reference_group="female")


results = {"all five": classified(MODEL, WEIGHTS)}
for factor, model in SEPARATE.items():
    shared = "@group sex\n@equal loadings intercepts residuals\n@std_lv\n"
    results[factor] = classified(shared + model, {factor: WEIGHTS[factor]})

published = pd.DataFrame(PUBLISHED, INDICES).T
found = published.apply(lambda row: getattr(results[row.name[0]], row.name[1]).loc[row.name[2], INDICES], axis=1)

if __name__ == "__main__":
    print(results["all five"], end="\n\n")
    print(pd.concat({"here": found.round(3), "published": published}, axis=1).to_string())
