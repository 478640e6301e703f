"""The analysis of Bauer (2017), on data simulated from his Table 4.

Bauer, D. J. (2017). A more general model for testing measurement invariance and differential item functioning.

The data are not his, so the numbers here differ from his by sampling error.
"""

import argparse
from pathlib import Path

import pandas as pd

import mnlfa_lang as mnlfa

DATA = Path(__file__).with_name("delinquency.csv")
FACTORS = """
@cluster school
@std_lv
nonviolent =~ DS1..DS3 + DS8..DS10 + DS13 + DS15
violent    =~ FV1..FV8 + DS6 + DS14
"""
MEANS_AND_INTERCEPTS = """
nonviolent + violent ~ male*age + age^2
violent ~ male:age^2
DS2 + DS3 + DS15 + FV1 + DS6 + DS14 ~ male
DS2 + DS3 + DS8 + FV1..FV3 + DS6 + DS14 ~ age
DS3 + DS8 + FV1..FV3 ~ age^2
DS3 + DS6 + DS14 ~ male:age
"""
LOADINGS = """
loading(DS2 + DS14) ~ male
loading(FV1..FV3 + DS6 + DS14) ~ age
loading(FV1 + FV2) ~ age^2
loading(DS14) ~ male:age
"""
COVARIANCES = "var(nonviolent + violent) + cor(nonviolent, violent) ~ male + age"
# His Table 5 does not list DS15, but his text and the 34 degrees of freedom of his test include it.
SEX_ONLY = """
nonviolent + violent + var(nonviolent + violent) + cor(nonviolent, violent) ~ male
DS2 + DS3 + DS15 + FV1 + DS6 + DS14 + loading(DS2 + DS14) ~ male
"""
GROUPS = """
@group male
@equal loadings thresholds
@partial DS2|t1, DS3|t1, DS15|t1, FV1|t1, DS6|t1, DS14|t1, nonviolent=~DS2, violent=~DS14
"""
MODELS = {
    "Table 4, MNLFA": MEANS_AND_INTERCEPTS + LOADINGS + COVARIANCES,
    "Table 5, multiple groups": GROUPS,
    "Table 5, MNLFA by sex": SEX_ONLY,
    "Table 6, MIMIC": MEANS_AND_INTERCEPTS,
    "Table 7, MIMIC-interaction": MEANS_AND_INTERCEPTS + LOADINGS,
}
# His scaled likelihood-ratio tests against Table 4, as (chi-square, df).
PUBLISHED_TESTS = {
    "Table 5, MNLFA by sex": (363.99, 34),
    "Table 6, MIMIC": (101.47, 16),
    "Table 7, MIMIC-interaction": (48.20, 6),
}


def comparisons(fits):
    rows = {}
    for name, published in PUBLISHED_TESTS.items():
        test = mnlfa.compare(fits[name], fits["Table 4, MNLFA"])
        rows[name] = (test.chisq, test.df, test.p, *published)
    return pd.DataFrame.from_dict(rows, "index", columns=["chisq", "df", "p", "his chisq", "his df"])


def effects(fits):
    """The covariates' effects in each model, beside the published ones that the data were drawn from."""
    published = mnlfa.lower(DATA.with_name("bauer-table-4.mnl")).parameters
    table = pd.DataFrame({"his Table 4": {row.name: row.value for row in published if row.term}})
    for name in ("Table 4, MNLFA", "Table 6, MIMIC", "Table 7, MIMIC-interaction"):
        table[name] = fits[name].parameters["est"]
    return table.assign(**{"Table 4's se": fits["Table 4, MNLFA"].parameters["se"]})


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", default="bauer-figure-5.png")
    parser.add_argument("--search", action="store_true", help="also search for the model as he did, which is slow")
    arguments = parser.parse_args(arguments)

    fits = {name: mnlfa.fit(FACTORS + statements, DATA) for name, statements in MODELS.items()}
    print(fits["Table 4, MNLFA"].summary(), end="\n\n")
    print("The two models of Table 5 are one model in two spellings.")
    print(*(f"{name:27} {fit!r}" for name, fit in fits.items()), sep="\n", end="\n\n")
    tests = comparisons(fits)
    print("Tests against Table 4", tests.round(3).to_string(), sep="\n", end="\n\n")
    print(effects(fits).round(2).to_string(na_rep=""))
    fits["Table 4, MNLFA"].plot.factors("age", male=[0, 1]).savefig(arguments.figure, dpi=110)
    if arguments.search:
        print(mnlfa.search(FACTORS, DATA, by="male*(age + age^2)", strategy="sequential"))
    return fits, tests


if __name__ == "__main__":
    main()
