"""Binary and ordinal items whose residuals covary, through the analyses. compiler/test_copula.py has the likelihood."""

import brute_force
import numpy as np
import pandas as pd
import pytest
from conftest import EXAMPLES
from scipy import special, stats

import mnlfa_lang as mnlfa
from mnlfa_lang.analysis.measurement import ItemCurve, score_covariance
from mnlfa_lang.ir.model import Item, Slot

SCALE = """@link probit; @levels a 0 1; @levels b 0 1; @levels c 0 1; @levels d 0 1
    f =~ 1*a + 0.8*b + 0.9*c + 0.7*d; f ~~ 1*f; f ~ 0.3*x
    a + b + c + d | 0.2*t1
    a ~~ -0.6*b"""


def test_ordinal_outcomes_covary_as_in_lavaan(tmp_path):
    """lavaan 0.7.2 with parameterization = "theta" and estimator = "PML", which for two items is full ML."""
    data = pd.read_csv(EXAMPLES / "bfi.csv")[:600].dropna(subset=["N1", "E4"])
    fit = mnlfa.fit("@ordinal N1 E4; @link probit; N1 + E4 ~ age10", data)
    names = ["N1~age10", "E4~age10", "N1~~E4", "N1|t1", "E4|t5"]
    assert fit.parameters.est[names].tolist() == pytest.approx(
        [-0.06741, -0.06619, -0.12189, -0.74274, 0.62538], abs=1e-4
    )
    assert fit.standardized().est[names[:3]].tolist() == pytest.approx([-0.07287, -0.07155, -0.12189], abs=1e-4)
    assert "theta, not delta" in fit.summary()
    fit.save(tmp_path / "fit.json")
    implied = mnlfa.load(tmp_path / "fit.json").implied(age10=0).set_index("name").est
    assert implied[["N1~~E4", "cor(N1,E4)"]].tolist() == pytest.approx([-0.12189] * 2, abs=1e-4)

    both = pd.concat([data.assign(half=0), data.assign(half=1, E4=7 - data["E4"])])
    by_group = mnlfa.fit("@ordinal N1 E4; @link probit; @group half; N1 + E4 ~ age10", both)
    assert by_group.parameters.est[["N1~~E4[0]", "N1~~E4[1]"]].tolist() == pytest.approx([-0.12189, 0.12189], abs=1e-4)


@pytest.mark.parametrize(("link", "cdf"), [("logit", special.expit), ("probit", special.ndtr)])
def test_simulated_pairs_have_their_margins_and_the_normal_copula(link, cdf):
    text = "a + b + y ~ 1*x; a | 0.2*t1; b | 1.5*t1; a ~~ -0.6*b + 1*y; b ~~ 0*y; y ~~ 4*y"
    drawn = mnlfa.simulate(text, pd.DataFrame({"x": [0.0, 1.0] * 20_000}), seed=1, link=link).query("x == 1")
    cuts = special.ndtri(cdf([0.8, -0.5]))
    both = brute_force.rectangle(-cuts[:, None], np.full((2, 1), np.inf), np.array([[1, -0.6], [-0.6, 1]]))[0]
    found = [drawn.a.mean(), drawn.b.mean(), (drawn.a * drawn.b).mean()]
    assert found == pytest.approx([*special.ndtr(cuts), both], abs=0.01)
    assert drawn.a.cov(drawn.y) == pytest.approx(stats.norm.pdf(cuts[0]), abs=0.02)


def test_scores_match_brute_force():
    row = pd.DataFrame({"a": [1], "b": [1], "c": [0], "d": [np.nan], "x": [1.0]})
    f = np.linspace(-6, 6, 241)
    pair = brute_force.rectangle(
        0.2 - np.outer([1, 0.8], f), np.full((2, 241), np.inf), np.array([[1, -0.6], [-0.6, 1]])
    )
    density = pair * special.ndtr(0.2 - 0.9 * f) * stats.norm.pdf(f, 0.3)
    mean = np.average(f, weights=density)
    expected = [mean, np.sqrt(np.average((f - mean) ** 2, weights=density))]
    assert mnlfa.score(SCALE, row)[["f", "f_se"]].iloc[0].tolist() == pytest.approx(expected, abs=1e-4)
    with pytest.raises(mnlfa.OptionError, match="no MAP scores"):
        mnlfa.score(SCALE, row, method="map")


@pytest.mark.slow
def test_an_empty_cell_is_diagnosed():
    data = pd.DataFrame([(0, 0)] * 50 + [(1, 0)] * 30 + [(1, 1)] * 20, columns=["a", "b"])
    with pytest.warns(mnlfa.FitWarning):
        fit = mnlfa.fit("@binary a b; @link probit; a ~~ b", data)
    assert any("empty cells" in each.cause for each in fit.diagnoses)
    assert fit.loglik == pytest.approx(100 * special.xlogy(*[[0.5, 0.3, 0.2]] * 2).sum(), abs=0.01)


def test_classification_is_refused_by_name():
    with pytest.raises(mnlfa.ModelError, match="does not cover a~~b"):
        mnlfa.classify(SCALE, "x", data=pd.DataFrame({"x": [0, 1] * 5}), select=0.3)


def test_the_covariance_of_two_scores_behind_the_effect_sizes():
    cuts = {Slot("extra", name, (f"t{k}",)): np.array(t) for name in "ab" for k, t in ((1, -0.5), (2, 1.0))}
    values = cuts | {Slot("intercept", "a"): np.array(0.7)}
    first, second = (ItemCurve(Item(name, "ordinal", ("1", "2", "4")), values, "logit") for name in "ab")
    limits = [special.ndtri(special.expit(np.array([-0.5, 1.0]) - shift)) for shift in (0.7, 0.0)]
    lower = np.reshape(np.meshgrid(*limits, indexing="ij"), (2, -1))
    joint = brute_force.rectangle(lower, np.inf + lower, np.array([[1, 0.9], [0.9, 1]]))
    expected = np.outer([1, 2], [1, 2]).ravel() @ (joint - special.ndtr(-lower).prod(axis=0))
    assert score_covariance(first, second, {}, np.array(0.9)) == pytest.approx(expected, rel=1e-5)
