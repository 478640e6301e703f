"""Everything that is done with a fit, on nested data."""

import numpy as np
import pandas as pd
import pytest
from repeated import LONG, normal_study

import mnlfa_lang as mnlfa
from mnlfa_lang.errors import FitWarning, MnlfaError

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*(Heywood|reaches 1)")
MODEL = f"{LONG}; f + c ~ male"
NAMES = ["f~time", "f=~b", "f~~f", "random(f)~~random(f,time)", "random(a)~~random(a)"]


@pytest.fixture(scope="module")
def data():
    return normal_study(5, 400, 4)


@pytest.fixture(scope="module")
def fit(data):
    return mnlfa.fit(MODEL, data)


def table(fit, names=NAMES):
    return fit.parameters.loc[names, ["est", "se"]].to_numpy()


def test_the_order_of_rows_and_the_kind_of_ids_do_not_matter(data, fit):
    other = data.iloc[::-1].assign(
        study=lambda d: d["person"] // 100, person=lambda d: "p" + (d["person"] % 100).astype(str)
    )
    again = mnlfa.fit(MODEL.replace("| person", "| study:person"), other)
    assert table(again) == pytest.approx(table(fit), abs=1e-6)
    assert again.scores()["f"].sort_index().to_numpy() == pytest.approx(fit.scores()["f"].to_numpy(), abs=1e-6)


def test_lbfgs_reaches_the_same_maximum(data, fit):
    assert table(mnlfa.fit(MODEL, data, optimizer="lbfgs")) == pytest.approx(table(fit), abs=1e-4)


def test_the_scale_setting_does_not_matter(data, fit):
    for model, options in ((MODEL, {"std_lv": True}), (MODEL.replace("a + b + c", "NA*a + b + -1*c", 1), {})):
        other = mnlfa.fit(model, data, **options)
        assert other.loglik == pytest.approx(fit.loglik, abs=1e-5)
        shares = [each.variance_components().query("component == 'icc'")["est"].to_numpy() for each in (other, fit)]
        assert shares[0] == pytest.approx(shares[1], abs=1e-4)


@pytest.mark.parametrize(("origin", "unit", "size"), [(2010, 1, 1), (40, 365, 1e4), (0, 1e-3, 1e-4)])
def test_the_origin_and_units_of_time_and_items_do_not_matter(data, fit, origin, unit, size):
    moved = data.assign(time=(data["time"] + origin) * unit, **{item: data[item] * size for item in "abc"})
    other = mnlfa.fit(MODEL, moved)
    assert other.trustworthy
    assert other.loglik + data[[*"abc"]].count().sum() * np.log(size) == pytest.approx(fit.loglik, abs=1e-3)
    names = ["f~time", "random(f,time)~~random(f,time)"]
    assert table(other, names) * [[unit / size], [(unit / size) ** 2]] == pytest.approx(table(fit, names), rel=2e-3)


def test_a_weight_is_a_repeated_person(data):
    twice = data[data["person"] < 150].assign(person=lambda d: d["person"] + 1000)
    weighted = mnlfa.fit(MODEL, data.assign(w=1 + (data["person"] < 150)), weights="w")
    repeated = mnlfa.fit(MODEL, pd.concat([data, twice]))
    assert table(weighted)[:, 0] == pytest.approx(table(repeated)[:, 0], abs=1e-5)


def test_robust_errors_and_the_bootstrap_take_whole_persons(data, fit):
    robust, by_person = mnlfa.fit(MODEL, data, se="robust"), mnlfa.fit(MODEL, data, cluster="person")
    assert table(robust) == pytest.approx(table(by_person))
    assert table(robust)[:, 1] == pytest.approx(table(fit)[:, 1], rel=0.2)
    # Each person twice, in one cluster, gives no more information.
    doubled = pd.concat([data, data.assign(person=data["person"] + 1000)]).assign(pair=lambda d: d["person"] % 1000)
    assert table(mnlfa.fit(MODEL, doubled, cluster="pair")) == pytest.approx(table(robust), rel=1e-4)
    few = mnlfa.fit(MODEL, data[data["person"] < 120])
    names = ["f~time", "f~male"]
    assert few.bootstrap(30, seed=1).parameters.loc[names, "se"].to_numpy() == pytest.approx(
        table(few, names)[:, 1], rel=0.35
    )


def test_groups_are_separate_fits(data):
    grouped = mnlfa.fit(LONG, data, group="male")
    assert grouped.loglik == pytest.approx(
        sum(mnlfa.fit(LONG, own).loglik for _, own in data.groupby("male")), abs=1e-3
    )
    tied = mnlfa.fit(LONG, data, group="male", equal="loadings intercepts")
    assert tied.trustworthy and grouped.n_parameters - tied.n_parameters == 4
    steps = mnlfa.invariance(LONG, data, by="male").table
    assert steps.loc[["configural", "scalar"], "loglik"].tolist() == pytest.approx(
        [grouped.loglik, tied.loglik], abs=1e-3
    )


def test_a_formula_is_its_moderation(data):
    moderated = mnlfa.fit(f"{LONG}; var(random(f, time)) + loading(b) ~ male", data)
    lines = "random(f, time) ~~ v*random(f, time); v :~ exp(v0 + v1*data(male)); f =~ l*b; l :~ l0 + l1^3*data(male)"
    uncorrelated = "; random(f) ~~ 0*random(f, time)"
    written = mnlfa.fit(f"{LONG}; {lines}{uncorrelated}", data)
    moderated = mnlfa.fit(moderated.model.source.text + uncorrelated, data)
    assert written.loglik == pytest.approx(moderated.loglik, abs=1e-4)
    assert table(written, ["v1"]) == pytest.approx(table(moderated, ["var(random(f,time))~male"]), abs=1e-3)


def test_compare_knows_what_is_nested(data, fit):
    test = mnlfa.compare(mnlfa.fit(LONG, data), fit)
    assert test.df == 2 and test.chisq == pytest.approx(fit.wald("f~male", "c~male").chisq, rel=0.02)
    independent = mnlfa.fit("f =~ a + b + c; f ~ time; f + c ~ male", data)
    assert mnlfa.compare(independent, fit).p < 1e-10
    assert "not nested" in mnlfa.compare(mnlfa.fit(f"{LONG}; var(a) ~ time", data), fit).note


def test_a_score_test_is_about_the_likelihood_ratio(data, fit):
    larger = mnlfa.fit(f"{MODEL}; b ~ time", data)
    assert fit.score_tests("b ~ time")["chisq"].item() == pytest.approx(2 * (larger.loglik - fit.loglik), abs=0.4)


def test_dif_by_time_and_by_person_is_found(data):
    rng = np.random.default_rng(0)
    f = data[[*"abc"]].mean(axis=1)
    wider = data.assign(**{name: f + rng.normal(0, 0.8, len(f)) for name in "de"})
    true = mnlfa.fit("f =~ a + b + c + d + e; f ~ time + male + (1 + time | person)", wider)
    drawn = mnlfa.simulate(true, seed=1)
    drawn = drawn.assign(b=drawn["b"] + 0.2 * drawn["time"], e=drawn["e"] + 0.5 * drawn["male"])
    found = mnlfa.dif(true.model.source.text, drawn, by="time, male")
    assert found.flagged == ("b", "e")
    effects = mnlfa.fit(found.model, drawn).parameters.loc[["b~time", "e~male"]]
    assert ((effects["est"] - [0.2, 0.5]).abs() < 3 * effects["se"]).all()
    assert {"b~time", "e~male"} <= set(mnlfa.search(true.model.source.text, drawn, by="time, male").dif)


def test_simulated_persons_give_the_values_back(fit):
    drawn = mnlfa.simulate(fit, n=1500, seed=2, factors=True)
    assert drawn["person"].nunique() == 1500 and (drawn.groupby("person")["random(f)"].nunique() == 1).all()
    again = table(mnlfa.fit(MODEL, drawn[["person", "time", "male", *"abc"]]))
    assert (np.abs(again[:, 0] - table(fit)[:, 0]) < 3.5 * again[:, 1]).all()


def test_plausible_values_keep_the_retest_correlation(fit):
    drawn = mnlfa.simulate(fit, n=1500, seed=3, factors=True)
    drawn["pv"] = fit.scores(drawn.drop(columns=list(fit.model.factors)), method="plausible", draws=1, seed=1)["f_pv1"]
    true, found = (drawn.pivot(index="person", columns="time", values=name).corr().iloc[0, 1] for name in ("f", "pv"))
    assert found == pytest.approx(true, abs=0.04)


def test_saved_fits_and_scoring_models_score_alike(data, fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded, expected = mnlfa.load(tmp_path / "fit.json"), fit.scores().drop(columns="note")
    assert loaded.summary() == fit.summary()
    for scores in (loaded.scores(data), mnlfa.score(fit.scoring_model(), data)):
        assert scores[expected.columns].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-8)
    assert "Levels" in loaded.report() and len(loaded.plot.trajectories().axes[0].lines) == 2
    assert len(fit.plot.trajectories(n=7).axes[0].lines) == 9


def test_a_row_without_responses_or_a_person_is_scored_with_a_note(data, fit):
    rows = data[data["person"] == 0].sort_values("time").reset_index(drop=True).astype(float)
    rows.loc[3, [*"abc"]], rows.loc[0, "person"] = np.nan, np.nan
    scores, est = fit.scores(rows), fit.parameters["est"]
    assert "scored alone" in scores["note"][0] and "other rows" in scores["note"][3]
    assert scores["random(f)"][0] == pytest.approx(fit.scores(rows[:1].assign(person=9))["random(f)"][0])
    predicted = scores["random(f)"][3] + 3 * (est["f~time"] + scores["random(f,time)"][3])
    assert scores["f"][3] == pytest.approx(predicted)


def test_variance_components_are_the_closed_form(fit):
    est, found = fit.parameters["est"], fit.variance_components(time=2, male=0).set_index("name")["est"]
    between = est["random(f)~~random(f)"] + 4 * (
        est["random(f)~~random(f,time)"] + est["random(f,time)~~random(f,time)"]
    )
    assert found["icc(f)"] == pytest.approx(between / (between + est["f~~f"]))
    assert found["between(a)"] == pytest.approx(between + est["random(a)~~random(a)"])
    assert "ICC" in fit.summary() and "400 units of person" in fit.summary()


def test_a_variance_of_zero_is_a_boundary(data):
    centred = data.assign(b=data["b"] - (data["b"] - 2 / 3 * data["c"]).groupby(data["person"]).transform("mean"))
    with pytest.warns(FitWarning, match=r"random\(b\)"):
        found = mnlfa.fit(LONG, centred)
    assert found.trustworthy
    assert found.loglik == pytest.approx(mnlfa.fit(f"{LONG}; random(b) ~~ 0*random(b)", centred).loglik, abs=1e-4)


@pytest.mark.parametrize("n_persons", [15, 400])
def test_what_is_not_identified_is_said(data, n_persons):
    with pytest.warns(FitWarning):
        found = mnlfa.fit(f"{LONG}; random(a) + a ~ male", data[data["person"] < n_persons])
    assert not found.trustworthy and np.isnan(found.parameters["est"]["a~male"])
    assert np.isfinite(found.parameters["se"]["f=~b"])


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("var(random(f)) ~ time", "time differs between the rows of one person"),
        ("y ~ random(f)", "y differs between the rows of one person"),
        ("z ~ f", "z is the same in all the rows of each person"),
        ("@weights y", "the weight y differs"),
        ("@cluster time", "several clusters"),
        ("@group u", "u differs between the rows"),
        ("c ~ (1 | male)", "one kind of unit only"),
        ("loading(b) ~ (1 | person)", "cannot have random effects"),
        ("y ~ (f | person)", "cannot have a random slope"),
        ("c ~ (0 | person)", "has no effect in it"),
        ("c ~ (1 | male/person)", "does not name the units"),
        ("f ~ (1 | person)", "declared twice"),
        ("random(f) ~ f", "to f, which each row has"),
        ("random(c) ~ male", r"random\(c\) is not a column of the data or a factor"),
        ("y ~ f^2", "product of factors"),
        ("@ordinal u v\nf =~ u + v; u ~~ v", "cannot covary"),
        ("@one_row_per person", "one_row_per"),
        ("level: 3\nc ~ male", "there are two levels"),
        ("level: 1\ng =~ y + u + v\nlevel: 2\ng ~ male", "the factor g is at level 1"),
    ],
)
def test_refusals(data, addition, message):
    rows = np.arange(len(data))
    with pytest.raises(MnlfaError, match=message):
        mnlfa.fit(
            f"{LONG}\n{addition}", data.assign(y=np.sqrt(1 + rows), z=data["person"] ** 0.5, u=rows % 3, v=rows % 4)
        )


def test_what_takes_rows_to_be_independent_is_refused(fit):
    for analysis in (fit.overall_fit, lambda: fit.dif_along("time"), lambda: mnlfa.classify(fit, by="male", cut=0)):
        with pytest.raises(MnlfaError, match="does not work with random effects"):
            analysis()


def test_the_formatter_keeps_the_new_spellings():
    text = "level: 1\nf ~ x + (1 + x || study:person)\nlevel: 2\nvar(random(f, x)) ~ w\n"
    assert mnlfa.format_model(text.replace(" ", "")) == text
