import numpy as np
import pandas as pd
import pytest
from planted import ITEMS, MODEL, impact, likelihood_ratio, people

import mnlfa_lang as mnlfa

PLANTED = {"y2~g", "y3~x", "loading(f,y3)~x"}
WAYS = [{"strategy": "sequential"}, {"strategy": "simultaneous"}, *({"penalty": p} for p in ("lasso", "mcp", "group"))]


@pytest.fixture(scope="module")
def data():
    return people(1500)


@pytest.mark.parametrize("how", WAYS, ids=str)
def test_planted_dif_is_recovered(data, how):
    found = mnlfa.search(MODEL, data, "g,x", alpha=0.01, steps=30, **how)
    assert set(found.dif) == PLANTED | ({"loading(f,y2)~g"} if "group" in how.values() else set())
    assert found.anchors == ("y1", "y4", "y5", "y6")
    assert found.trustworthy
    assert str(found).count("overstate") == 1


def test_the_log_has_the_statistics_of_explicit_fits(data):
    log = mnlfa.search(MODEL, data, "g,x", "sequential", cluster="school").log
    added = log.query("action == 'add' and name in @ITEMS")
    for count in (1, 2):
        names = list(added["name"][:count])
        expected = likelihood_ratio(impact("g + x"), data, "g + x", names, names[-1], cluster="school")
        assert added["chisq"].iloc[count - 1] == pytest.approx(expected.chisq, rel=2e-3)
    assert (log.query("action == 'drop'")["p"] >= 0.05).all()
    assert (log.query("action == 'keep'")["p"] < 0.05).all()


@pytest.mark.parametrize("strategy", ["sequential", "simultaneous"])
def test_trimming_respects_the_hierarchy(data, strategy):
    data = data.assign(y5=data["y5"] + 0.4 * (2 * data["g"] - 1) * (data["x"] ** 2 - 1))
    found = mnlfa.search(MODEL, data, "g*(x + x^2)", strategy, alpha=0.001)
    assert set(found.dif) == PLANTED | {"y5~g", "y5~x", "y5~x^2", "y5~g:x", "y5~g:x^2"}
    assert {"f~g", "f~x", "var(f)~g", "var(f)~x"} <= set(found.fit.parameters.index)
    assert "f~g:x^2" not in found.fit.parameters.index


def test_a_penaltys_refit_gains_the_lower_terms(data):
    data = data.assign(y5=data["y5"] + 0.3 * data["x"] ** 2)
    assert {"y5~x", "y5~x^2"} <= set(mnlfa.search(MODEL, data, "g,x,x^2", penalty="mcp", steps=20).dif)


def test_factors_are_searched_alone_and_then_together(pupils):
    model = "visual =~ x1..x3; textual =~ x4..x6"
    found = mnlfa.search(model, pupils, "male", "sequential", alpha=0.01)
    alone = mnlfa.search("visual =~ x1..x3", pupils, "male", "sequential", alpha=0.01).log.query("stage == 'visual'")
    assert list(found.log["stage"].unique()) == ["visual", "textual", "joint"]
    pd.testing.assert_frame_equal(found.log.query("stage == 'visual'"), alone, rtol=1e-4)
    assert "cor(visual,textual)~male" in found.fit.parameters.index


@pytest.mark.parametrize("strategy", ["sequential", "simultaneous"])
def test_it_stays_identified_and_says_when_anchors_run_out(data, strategy):
    data = data.assign(**{item: data[item] + shift * data["g"] for item, shift in zip(ITEMS, [-2, 0, 2, -1, 3, -3])})
    with pytest.warns(mnlfa.FitWarning, match="too few anchors"):
        found = mnlfa.search(MODEL, data, "g", strategy)
    assert len(found.anchors) == 2
    assert found.fit.trustworthy


@pytest.mark.parametrize("how", [{}, {"penalty": "lasso"}], ids=str)
def test_a_search_that_stops_cannot_be_trusted(data, how):
    with pytest.warns(mnlfa.FitWarning):
        found = mnlfa.search(MODEL, data, "g", max_iterations=1, **how)
    assert any(each.kind == "search incomplete" and each.untrustworthy for each in found.diagnoses)
    assert not found.to_dict()["trustworthy"]


def test_the_models_own_effects_stay(data):
    assert "y6~g" in mnlfa.search(f"{MODEL}; y6 ~ g", data, "g,x").dif


def test_the_written_model_refits_from_another_folder(data, tmp_path, monkeypatch):
    for name in ("my data", "out"):
        (tmp_path / name).mkdir()
    data = data.assign(y1=data["y1"].where(data.index > 9, -99), site=np.where(data["g"], "New York", data["site"]))
    data.to_csv(tmp_path / "my data" / "people.csv", index=False)
    monkeypatch.chdir(tmp_path)
    options = {"std_lv": True, "missing": -99, "weights": "w", "cluster": "school"}
    found = mnlfa.search(f"@missing 0\n{MODEL}", "my data/people.csv", "site,center(x)", **options)
    found.write("out/final.mnl")
    monkeypatch.chdir(tmp_path / "my data")
    again = mnlfa.fit(tmp_path / "out" / "final.mnl")
    assert again.loglik == pytest.approx(found.fit.loglik, abs=1e-6)
    pd.testing.assert_frame_equal(again.parameters.sort_index(), found.fit.parameters.sort_index(), atol=1e-4)


@pytest.mark.parametrize("penalty", ["lasso", "mcp", "group"])
def test_a_path_ignores_the_units_of_covariates_and_items(data, penalty):
    plain = mnlfa.search(MODEL, data, "g,x", penalty=penalty, steps=12)
    raw = data.assign(x=1980 + 10 * data["x"], g=data["g"] + 1, y3=100 * data["y3"] + 7)
    other = mnlfa.search(MODEL, raw, "g,x", penalty=penalty, steps=12)
    assert other.dif == plain.dif
    assert other.path_effects.to_numpy() == pytest.approx(plain.path_effects.to_numpy(), abs=2e-3)
    assert plain.path["n_effects"][0] == 0 < plain.path["n_effects"][1]
    assert plain.path["bic"][0] == pytest.approx(mnlfa.fit(impact("g + x"), data).indices["bic"], abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strategy": "sequential", "penalty": "lasso"}, "not both"),
        ({"penalty": "ridge"}, "lasso, mcp"),
        ({"penalty": "lasso", "steps": 1}, "1 steps"),
        ({"by": "f"}, "observed covariates"),
    ],
)
def test_mistakes(data, arguments, message):
    with pytest.raises(mnlfa.OptionError, match=message):
        mnlfa.search(MODEL, data, **{"by": "g"} | arguments)


@pytest.mark.parametrize("strategy", ["sequential", "simultaneous"])
def test_an_item_with_declared_dif_is_searched_for_more(data, strategy):
    found = mnlfa.search(f"{MODEL}; y3 ~ center(x)", data, "g,x", strategy)
    assert {"y3~center(x)", "loading(f,y3)~center(x)"} <= set(found.dif)
    assert "y3~x" not in found.dif and "y3" not in found.anchors and found.trustworthy


def test_a_penalty_finds_the_planted_dif_wherever_the_factors_origin_is(data):
    found = mnlfa.search(f"{MODEL}; y6 ~ 0*1; f ~ 1", data.assign(y6=data["y6"] + 4), "g,x", penalty="mcp")
    assert set(found.dif) == {"y2~g", "y3~x", "loading(f,y3)~x"}


def null_items(rng, n):
    values = 0.8 * rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, 6))
    return pd.DataFrame(values, columns=[f"y{number}" for number in range(1, 7)])


def test_a_penalty_allows_for_clusters_and_still_finds_dif():
    cluster, false = np.repeat(np.arange(50), 30), 0
    for seed in range(100, 110):
        rng = np.random.default_rng(seed)
        data = (null_items(rng, 1500) + 0.3 * rng.normal(size=(50, 6))[cluster]).assign(x=cluster % 2, c=cluster)
        data["y2"] += 0.8 * data["x"]
        found = mnlfa.search(MODEL, data, by="x", cluster="c", penalty="mcp", steps=40)
        assert "y2" not in found.anchors
        false += len(found.anchors) < 5
    assert false <= 2


@pytest.mark.parametrize("penalty", ["lasso", "mcp", "group"])
def test_a_penalty_sees_dif_in_the_reference_level(penalty):
    site = np.arange(1600) % 8
    data = null_items(np.random.default_rng(7), 1600).assign(site=[f"s{number}" for number in site])
    data["y3"] += 0.7 * (site == 0)
    found = mnlfa.search(MODEL, data, by="site", penalty=penalty, steps=40)
    assert set(found.anchors) == {"y1", "y2", "y4", "y5", "y6"} and found.fit.trustworthy
    assert found.dif == ("y3~site[s0]",) or penalty == "group"
