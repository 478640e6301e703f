"""The arguments, the errors, the command and the plots of classification."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.main import main

TYPED = """
@group g
@levels g "$a_{" b
f =~ 1*y1 + 0.8*y2 + 0.7*y3
f ~~ 1*f
y1 ~ c(0, 0.5)*1; y2 + y3 ~ 0*1
y1 ~~ 0.5*y1; y2 ~~ 0.5*y2; y3 ~~ 0.5*y3
"""
MODEL = "f =~ x1 + x2 + x3 + x9\nf + x3 ~ age + male\n"


@pytest.fixture
def fit(pupils):
    return mnlfa.fit(MODEL, pupils)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"select": None}, "one rule"),
        ({"cut": 3}, "one rule"),
        ({"select": 25}, "between 0 and 1"),
        ({"select": None, "cut": 1000}, "practically no one"),
        ({"by": None}, "several covariates"),
        ({"by": "mael"}, "Did you mean male"),
        ({"reference_group": 2}, "no group 2"),
        ({"factor_weights": {"F": 1}}, "Did you mean f"),
        ({"factor_weights": {"f": 0}}, "every factor's weight is 0"),
        ({"factor_weights": [1]}, "Pass a mapping"),
        ({"item_weights": {"x1": np.nan}}, "finite number"),
        ({"mixing": {0: 1}}, "for every group"),
        ({"mixing": "even"}, "mixing cannot be"),
        ({"at": [0, 1]}, "for a continuous covariate"),
        ({"by": "age", "mixing": "equal"}, "age is continuous"),
        ({"by": "age", "mixing": pd.Series([1, 2])}, "age is continuous"),
        ({"by": "age", "at": ["old"]}, "not values of it"),
        ({"by": "age", "at": range(1000)}, "from 1 to 100"),
        ({"level": 95}, "confidence level"),
        ({"selct": 0.2}, "takes no selct"),
    ],
)
def test_bad_arguments(fit, settings, message):
    with pytest.raises(mnlfa.OptionError, match=message):
        mnlfa.classify(fit, **{"by": "male", "select": 0.2, **settings})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("; y3 ~~ 0.5*y3", "", r"no value is given for y3~~y3"),
        ("0.8*y2", "start(0.8)*y2", "no value is given for f=~y2"),
        ("f ~~ 1*f", "f ~~ 1*f; f ~ 0.3*age", "distribution of age is unknown"),
        ("f ~~ 1*f", "f ~~ 1*f; y1 ~ 0.3*y2", "more than an indicator"),
        ("f ~~ 1*f", "f ~~ 1*f + 0.2*y1", "more than an indicator"),
        ("f ~~ 1*f", "f ~~ 1*f; y1 ~ 0.3*f:f", "products of factors"),
        ("; y3 ~~ 0.5*y3", "\n@poisson y3", "y3 is poisson"),
        ("f ~~ 1*f", "f ~~ 1*f; y1 ~~ 0.6*y2", "impossible"),
        ("f ~~ 1*f", "f ~~ 1*f; y1 ~~ 0.45*y2 + 0.45*y3; y2 ~~ -0.45*y3", "not positive definite"),
    ],
)
def test_bad_typed_models(old, new, message):
    with pytest.raises(mnlfa.MnlfaError, match=message):
        mnlfa.classify(TYPED.replace(old, new), select=0.2)


def test_a_fits_estimates_as_typed_values_give_the_same_indices(fit, pupils):
    settings = {"by": "male", "select": 0.2}
    result = mnlfa.classify(fit, **settings)
    typed = mnlfa.classify(MODEL, data=pupils[["age", "male"]], values=fit.parameters["est"], **settings)
    pd.testing.assert_frame_equal(typed.fitted, result.fitted)
    assert result.groups["mixing"]["1"] == pytest.approx(pupils["male"].mean())
    swapped = mnlfa.classify(fit, reference_group=1, **settings).fitted
    pd.testing.assert_frame_equal(*(each.drop(columns="adverse_impact") for each in (swapped, result.fitted)))
    assert swapped["adverse_impact"]["1"] == 1 != result.fitted["adverse_impact"]["1"]


def test_a_saved_fit_gives_the_same_results(fit, tmp_path, capsys):
    fit.save(tmp_path / "fit.json")
    expected = mnlfa.classify(fit, "age", cut=20, at=[0, 1])
    loaded = mnlfa.classify(mnlfa.load(tmp_path / "fit.json"), "age", cut=20, at=[0, 1])
    pd.testing.assert_frame_equal(loaded.estimates, expected.estimates)
    flags = ["--by", "age", "--cut", "20", "--at", "0,1", "--format", "csv"]
    assert main(["classify", str(tmp_path / "fit.json"), *flags]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out)).query("model == 'fitted'")
    np.testing.assert_allclose(printed["sensitivity"], expected.fitted["sensitivity"])
    with pytest.raises(mnlfa.OptionError, match="is an input"):
        loaded.to_csv(tmp_path / "fit.json")


def test_doubtful_requests_warn(fit):
    with pytest.warns(mnlfa.FitWarning, match="age = 15 is far outside"):
        mnlfa.classify(fit, "age", select=0.2, at=[15])
    reverse_keyed = TYPED.replace("0.8*y2", "-0.8*y2")
    with pytest.warns(mnlfa.FitWarning, match="negative for y2"):
        mnlfa.classify(reverse_keyed, select=0.2)
    flipped = mnlfa.classify(reverse_keyed, select=0.2, item_weights={"y2": -1})
    pd.testing.assert_frame_equal(flipped.fitted, mnlfa.classify(TYPED, select=0.2).fitted)


def test_the_command_needs_no_data_for_typed_values(tmp_path, capsys):
    (tmp_path / "typed.mnl").write_text(TYPED)
    flags = ["--select", "0.2", "--item-weights", "y1=2", "--mixing", "$a_{=3,b=1", "--drop-items", "--format", "json"]
    assert main(["classify", str(tmp_path / "typed.mnl"), *flags, "--plot", str(tmp_path / "plot.png")]) == 0
    expected = mnlfa.classify(TYPED, select=0.2, item_weights={"y1": 2}, mixing={"$a_{": 3, "b": 1}, drop_items=True)
    printed = json.loads(capsys.readouterr().out)
    assert printed == expected.to_dict()
    assert printed["fitted"][1]["sensitivity"] == expected.fitted["sensitivity"]["b"]
    assert [each["name"] for each in printed["without_item"]] == ["y1", "y2", "y3"]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert main(["classify", str(tmp_path / "typed.mnl"), "--cut", "1", "--factor-weights", "0.7"]) == 2


def test_an_untrustworthy_fit_warns_and_exits_with_3(tmp_path, pupils, capsys):
    with pytest.warns(mnlfa.FitWarning):
        stopped = mnlfa.fit(MODEL, pupils, max_iterations=1)
    with pytest.warns(mnlfa.FitWarning):
        assert not mnlfa.classify(stopped, "male", select=0.2).trustworthy
    pupils.to_csv(tmp_path / "pupils.csv")
    (tmp_path / "model.mnl").write_text(f'@data "pupils.csv"\n{MODEL}')
    command = ["classify", str(tmp_path / "model.mnl"), "--by", "age", "--at=-1,1", "--select", "0.2"]
    assert main(command) == 0
    assert "95% confidence intervals" in capsys.readouterr().out
    assert main([*command, "--max-iterations", "1"]) == 3
    assert "NOT TRUSTWORTHY" in capsys.readouterr().out


def test_the_plots_draw_the_results(fit):
    result = mnlfa.classify(fit, "age", select=0.2)
    figure = result.plot()
    np.testing.assert_allclose(figure.axes[2].lines[0].get_xydata(), result.fitted[["value", "sensitivity"]])
    lower = result.estimates.query("model == 'fitted' and factors == 'own' and index == 'sensitivity'")["lower"]
    assert figure.axes[2].collections[0].get_paths()[0].vertices[:, 1].min() == lower.min()
    figure.savefig(io.BytesIO())
    typed = mnlfa.classify(TYPED, select=0.2)
    outline = typed.plot().axes[1].lines[0].get_xydata()
    covariance = np.array([[1, 2.5], [2.5, 2.5**2 + 1.5]])
    np.testing.assert_allclose((outline @ np.linalg.inv(covariance) * outline).sum(axis=1), -2 * np.log(0.05))
    with pytest.raises(mnlfa.OptionError, match="no plot curves"):
        typed.plot("curves")
