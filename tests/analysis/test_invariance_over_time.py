"""The sequence across time, against semTools and against models that are written out by hand."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.main import main

FOLDER = Path(__file__).parents[1] / "references" / "over_time"
PANEL = pd.read_csv(FOLDER / "panel.csv")
SEMTOOLS = pd.read_csv(FOLDER / "steps.csv").set_index(["case", "step"])
OVER = ["f1", "f2", "f3"]


def waves(text, times="123"):
    return "\n".join(text.replace("#", time) for time in times) + "\n"


PLAIN = waves("f# =~ a# + b# + c# + d#")
SPELLINGS = {
    "plain": PLAIN,
    "std_lv, reordered": "@std_lv\n" + waves("f# =~ d# + c# + a# + b#", "312"),
    "variance": waves("f# =~ NA*a# + b# + c# + d#; f# ~~ 4*f#; f# ~ 2*1"),
    "marker intercept": waves("f# =~ NA*a# + 2*b# + c# + d#; b# ~ 0*1; f# ~ 1"),
    "mixed": "f1 =~ a1 + b1 + c1 + d1; f2 =~ NA*a2 + b2 + 1*c2 + d2; f3 =~ NA*a3 + b3 + c3 + d3; f3 ~~ 1*f3",
    "effects coding": waves(
        """f# =~ NA*a# + k#*a# + l#*b# + m#*c# + n#*d#; k# + l# + m# + n# == 4
        a# ~ s#*1; b# ~ t#*1; c# ~ u#*1; d# ~ v#*1; f# ~ 1; s# + t# + u# + v# == 0"""
    ),
    "labels": waves("f# =~ k*a# + l*b# + m#*c# + d#; b# ~ n*1; c# ~~ v*c#; f# ~~ w#*f#") + "gap := m2 - m1",
    "names as labels": PLAIN + 'f2 =~ "f1=~b1"*b2; c3 ~ equal("c1~1")*1; a1 ~~ a2',
    "regressions": PLAIN + "f2 ~ f1; f3 ~ f1 + f2",
}


def assert_as_semtools(result, case):
    for column in ("loglik", "df", "chisq_diff"):
        expected = SEMTOOLS.loc[case, column].to_numpy()
        assert result.table[column].to_numpy(float) == pytest.approx(expected, abs=2e-3, nan_ok=True), column
    assert result.table.p[1:].notna().all(), result.table.note.tolist()


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("time", {}),
        ("groups", {"by": "arm"}),
        ("partial intercept", {"partial": "b3~1"}),
        ("partial marker", {"partial": "f2=~a2"}),
    ],
)
def test_every_spelling_gives_the_steps_of_semtools(spelling, case, options):
    assert_as_semtools(mnlfa.invariance(SPELLINGS[spelling], PANEL, over=OVER, **options), case)


def test_robust_differences():
    assert_as_semtools(mnlfa.invariance(PLAIN, PANEL, over="f1,f2,f3", se="robust"), "robust")


@pytest.mark.parametrize("over", [[OVER, ["g1", "g2", "g3"]], ["f3,f1,f2", "g1,g2,g3"]], ids=str)
def test_two_constructs(over):
    assert_as_semtools(mnlfa.invariance(PLAIN + waves("g# =~ p# + q# + r#"), PANEL, over=over), "constructs")


@pytest.mark.parametrize("by", [None, "arm", "age"])
def test_the_search_frees_the_item_that_drifts(by):
    results = [
        mnlfa.invariance(SPELLINGS[spelling], PANEL, by, search=True, over=OVER)
        for spelling in ("marker intercept", "std_lv, reordered")
    ]
    for result in results:
        assert sorted(result.table.freed["strict"]) == ["b1~1", "b2~1", "b3~1"]
    assert results[0].table.loglik.to_numpy() == pytest.approx(results[1].table.loglik.to_numpy(), abs=1e-4)


def test_a_binary_covariate_gives_the_steps_of_its_groups():
    data = PANEL.assign(treated=PANEL.arm == "treated")
    result = mnlfa.invariance(PLAIN + "f1 ~ treated", data, by="treated", over=OVER)
    assert result.anchors and result.table.df_diff.tolist()[1:] == [15, 15, 20]
    assert result.table.loglik.to_numpy() == pytest.approx(SEMTOOLS.loc["groups", "loglik"].to_numpy(), abs=2e-3)


def test_the_rest_of_the_model_stays():
    rest = """g =~ p1 + q1 + r1; g ~ lower(0)*start(0.3)*beta*f1 + center(age); a1 ~~ rho*a2; a2 ~~ rho*a3; a1 ~~ 0*a3
        b1 + b2 + b3 ~ age; f1 + f2 + f3 ~ age; loading(q1) ~ arm; p1 ~~ V*p1; V :~ exp(k); twice := 2*rho"""
    result = mnlfa.invariance(PLAIN + rest, PANEL, over=OVER)
    tied = waves('f# =~ l*b# + m*c# + n*d#; a# ~ "ia"*1; b# ~ "ib"*1 + "e"*age; c# ~ "ic"*1; d# ~ "id"*1')
    covarying = "\n".join(f"{y}1 ~~ {y}2 + {y}3; {y}2 ~~ {y}3" for y in "bcd")
    expected = mnlfa.fit(f"{PLAIN}{rest}\n{tied}{covarying}\nf2 + f3 ~ 1", PANEL)
    found = result.fits["scalar"]
    assert (found.loglik, found.n_parameters) == (pytest.approx(expected.loglik), expected.n_parameters)
    assert found.parameters.est["twice"] == pytest.approx(expected.parameters.est["twice"], abs=1e-4)


def test_a_group_that_never_got_one_copy():
    gaps = PANEL.assign(a1=PANEL.a1.mask(PANEL.arm == "control"))
    tables = [mnlfa.invariance(SPELLINGS[each], gaps, "arm", over=OVER).table for each in ("plain", "variance")]
    assert tables[0].df_diff.tolist()[1:] == tables[1].df_diff.tolist()[1:] == [14, 14, 19]
    assert tables[0].loglik.to_numpy() == pytest.approx(tables[1].loglik.to_numpy(), abs=1e-4)
    assert tables[0].p[1:].notna().all()


def test_each_text_is_its_step():
    result = mnlfa.invariance(SPELLINGS["labels"], PANEL, "arm", over=OVER, std_lv=True, reference={"arm": "treated"})
    assert list(result.models) == list(result.fits)
    for name, text in result.models.items():
        assert mnlfa.fit(text, PANEL).loglik == pytest.approx(SEMTOOLS.loglik["groups", name], abs=1e-3)


def test_the_scalar_text_extends_to_growth():
    growth = "i =~ 1*f1 + 1*f2 + 1*f3; s =~ 0*f1 + 1*f2 + 2*f3; s ~ 1; s ~~ 0*s\n"
    text = mnlfa.invariance(PLAIN, PANEL, over=OVER, partial="b3~1").models["scalar"]
    extended = mnlfa.fit(text + growth + "f2 + f3 ~ 0", PANEL)
    tied = waves('f# =~ a# + l*b# + m*c# + n*d#; a# ~ "ia"*1; c# ~ "ic"*1; d# ~ "id"*1')
    by_hand = mnlfa.fit(tied + growth + "\n".join(f"{y}1 ~~ {y}2 + {y}3; {y}2 ~~ {y}3" for y in "abcd"), PANEL)
    assert (extended.loglik, extended.n_parameters) == (pytest.approx(by_hand.loglik), by_hand.n_parameters)
    assert extended.parameters.est["s~1"] == pytest.approx(0.3 * 0.8, abs=0.05)


def test_removing_a_label_frees_that_copy_alone():
    result = mnlfa.invariance(PLAIN, PANEL, over=OVER)
    fit = mnlfa.fit(result.models["scalar"].replace('b1 ~ "intercept.b1"*1', "b1 ~ 1"), PANEL)
    assert fit.n_parameters == result.fits["scalar"].n_parameters + 1
    assert fit.parameters.est["b1~1"] != fit.parameters.est["b2~1"] == fit.parameters.est["b3~1"]


def test_ordinal_and_binary_items():
    """Nobody chose the declared category 0, which written thresholds would bring back. Covariances are slow here."""
    cuts = {"a": [1.0, 2.0], "c": [1.0, 2.0], "d": [1.5]}
    data = pd.DataFrame({y + t: 1 + np.digitize(PANEL[y + t], at) for y, at in cuts.items() for t in "12"})
    model = "@link probit\n@ordinal a1 a2 c1 c2\na1 ~~ 0*a2; c1 ~~ 0*c2; d1 ~~ 0*d2\n" + waves(
        "f# =~ a# + c# + d#", "12"
    )
    result = mnlfa.invariance(model + waves("@levels a# 0 1 2 3", "12"), data, over=["f1", "f2"])
    assert result.table.df_diff.tolist()[1:] == [2, 4] and result.table.p[1:].notna().all()
    tied = waves("f# =~ l*c# + m*d#; a# | k1*t1 + k2*t2; c# | k3*t1 + k4*t2; d# | k5*t1", "12")
    by_hand = mnlfa.fit(model + tied + "f2 ~ 1", data)
    assert result.fits["scalar"].loglik == pytest.approx(by_hand.loglik, abs=0.01)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (PLAIN, {"over": ["f1"]}, "two or more factors"),
        (PLAIN, {"over": [1, 2]}, "`over` takes names"),
        (PLAIN, {"over": "f1,f4"}, "f4, which is not a factor"),
        (PLAIN, {"over": "f1,f2,f1"}, "f1 twice"),
        (PLAIN + "f3 =~ p3", {}, "f3 has 5"),
        (waves("f# =~ a1 + b# + c#"), {}, "at several times: a1"),
        (PLAIN + "i =~ f1 + f2 + f3", {}, "the model has i=~f1"),
        (PLAIN + "s =~ 1*a1 + 1*b1", {}, "the model has s=~a1"),
        (PLAIN + "f2 =~ 1*b2", {}, "scale of f2"),
        (PLAIN + "a2 ~ 0*1", {}, "scale of f2"),
        (PLAIN + "f2 =~ k*b2 + k*c2", {}, "restriction on f2=~b2"),
        (PLAIN + "f2 ~ k*f1; f3 ~ k*f2", {}, "restriction on f2~f1"),
        (PLAIN + "b1 ~~ 0.3*b1", {}, "restriction on b1~~b1"),
        (PLAIN + "f1 =~ k*b1; k > 0.5", {}, "restriction on f1=~b1"),
        (PLAIN + "@censored a1 a2 a3 lower=-9", {}, "censored item a1 has no residual"),
        (PLAIN.replace("d2", "high"), {}, "d1 is continuous, but high is binary"),
        (PLAIN, {"group": "arm", "by": "age"}, "not both"),
    ],
)
def test_what_it_refuses(model, options, cause):
    with pytest.raises(mnlfa.MnlfaError, match=re.escape(cause)):
        mnlfa.invariance(model, PANEL.assign(high=(PANEL.d2 > 1) * 1), **{"over": OVER} | options)


def test_the_command_writes_the_partial_model(tmp_path, capsys):
    model, written = tmp_path / "panel.mnl", tmp_path / "scalar.mnl"
    model.write_text(PLAIN)
    flags = ["--data", str(FOLDER / "panel.csv"), "--over", "f1,f2,f3", "--search", "--format", "json"]
    assert main(["invariance", str(model), *flags, "-o", str(written)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["matched"][1] == ["b1", "b2", "b3"] and "partial scalar" in printed["texts"]
    assert mnlfa.fit(written).loglik == pytest.approx(SEMTOOLS.loglik["partial intercept", "scalar"], abs=1e-3)
