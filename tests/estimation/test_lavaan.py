"""Every model in references/lavaan against what lavaan reports for it."""

import functools
import json
import re
import warnings
from pathlib import Path

import pytest

import mnlfa_lang as mnlfa

FOLDER = Path(__file__).parents[1] / "references" / "lavaan"
REFERENCES = {path.stem: json.loads(path.with_suffix(".json").read_text()) for path in sorted(FOLDER.glob("*.mnl"))}
COMPARISONS = json.loads((FOLDER / "comparisons.json").read_text())
AT_A_BOUND = {"bound_covariance", "bounds_active", "inequality_active", "inequality_nonlinear"}


@functools.cache
def fitted(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mnlfa.FitWarning)
        return mnlfa.fit(FOLDER / f"{name}.mnl")


def column(table, name, reference):
    """By lavaan's names, which may have a covariance the other way round."""
    ours = {key: key if key in table.index else re.sub(r"(\w+)~~(\w+)", r"\2~~\1", key) for key in reference}
    return {key: table.loc[own, name] for key, own in ours.items()}


def expected(reference, name, rel=1e-3):
    return pytest.approx({key: record[name] for key, record in reference.items()}, rel=rel, abs=1e-4)


def having(key):
    return [name for name, reference in REFERENCES.items() if key in reference]


@pytest.mark.parametrize("name", REFERENCES)
def test_estimates(name):
    fit, reference = fitted(name), REFERENCES[name]
    assert fit.trustworthy
    assert bool(fit.diagnoses) == (name in AT_A_BOUND)
    assert (fit.n_parameters, fit.n_obs) == (reference["n_parameters"], reference["n_obs"])
    assert fit.loglik == pytest.approx(reference["loglik"], abs=1e-4)
    assert column(fit.parameters, "est", reference["parameters"]) == expected(reference["parameters"], "est")


@pytest.mark.parametrize("name", REFERENCES)
def test_standard_errors(name):
    reference = REFERENCES[name]["parameters"]
    assert column(fitted(name).parameters, "se", reference) == expected(reference, "se")


@pytest.mark.parametrize("name", REFERENCES)
def test_indices(name):
    indices = fitted(name).indices
    wanted = {key: value for key, value in REFERENCES[name]["fit"].items() if value is not None}
    if "missing" in name:
        wanted = {key: value for key, value in wanted.items() if not key.endswith("_robust")}
        assert "cfi_robust" not in indices
    assert {key: indices.get(key) for key in wanted} == pytest.approx(wanted, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("name", having("standardized"))
def test_standardized(name):
    table, reference = fitted(name).standardized(), REFERENCES[name]["standardized"]
    for quantity in ("est", "se"):
        assert column(table, quantity, reference) == expected(reference, quantity)


@pytest.mark.parametrize("name", having("modification_indices"))
def test_modification_indices(name):
    table, reference = fitted(name).score_tests(), REFERENCES[name]["modification_indices"]
    assert column(table, "chisq", reference) == expected(reference, "mi")
    assert column(table, "epc", reference) == expected(reference, "epc")


@pytest.mark.parametrize("reference", COMPARISONS["likelihood_ratio"], ids=lambda each: each["restricted"])
def test_likelihood_ratios(reference):
    fits = fitted(reference["restricted"]), fitted(reference["general"])
    test = mnlfa.compare(*fits)
    assert (test.chisq, test.df) == (pytest.approx(reference["chisq"], rel=1e-4), reference["df"])
    assert test == mnlfa.compare(*fits[::-1])
    assert 0 < test.p < 1
    if "chisq_2010" in reference:
        assert mnlfa.compare(*fits, scaling="2010").chisq == pytest.approx(reference["chisq_2010"], rel=1e-3)


@pytest.mark.parametrize("reference", COMPARISONS["wald"], ids=lambda each: each["model"])
def test_wald_tests(reference):
    test = fitted(reference["model"]).wald(reference["constraints"])
    assert (test.chisq, test.df, test.p) == pytest.approx([reference[key] for key in ("chisq", "df", "p")], rel=1e-3)


def test_an_effect_constrained_to_zero_is_tested_as_a_fixed_one_is(pupils):
    indices = mnlfa.fit("visual =~ x1..x3; visual ~ b*male + age; x2 ~ c*x9; b == 0; c == b", pupils).indices
    wanted = REFERENCES["zero_effect"]["fit"]
    assert {key: indices[key] for key in wanted} == pytest.approx(wanted, rel=1e-4)


def test_the_invariance_sequence():
    table = mnlfa.invariance(FOLDER / "groups_configural.mnl").table
    for level in ("configural", "metric", "scalar"):
        reference = REFERENCES[f"groups_{level}"]["fit"]
        for index in ("chisq", "df", "cfi", "rmsea"):
            assert table.loc[level, index] == pytest.approx(reference[index], rel=1e-4)
    assert table.loc["scalar", "chisq_diff"] == pytest.approx(COMPARISONS["likelihood_ratio"][1]["chisq"], rel=1e-4)
    assert table.loc["metric", "cfi_diff"] == pytest.approx(table["cfi"].diff()["metric"])
    assert table.loc["strict", "df_diff"] == 9
