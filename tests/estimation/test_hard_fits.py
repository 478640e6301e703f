import jax
import numpy as np
import optax
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

NORMAL = "f =~ x1 + x2 + x3 + x9\n"
BINARY = "@std_lv\nf =~ DS1 + DS2 + DS3 + DS8 + DS13 + DS15\n"


def diagnosed(text, data, **options):
    with pytest.warns(mnlfa.FitWarning):
        return mnlfa.fit(text, data, **options)


FAR_BASELINE = pytest.mark.filterwarnings("ignore:far baseline:mnlfa_lang.FitWarning")


def undetermined(fit):
    return set(fit.parameters.index[fit.parameters["est"].isna()])


@pytest.mark.parametrize("std_lv", [False, True])
@pytest.mark.parametrize(("scale", "origin"), [(1, 13), (-1, 1926), (2e4, 5e4), (1e-6, 0)])
@FAR_BASELINE
def test_a_covariates_units_do_not_matter(pupils, std_lv, scale, origin):
    text = NORMAL + "f + var(f + x1) + x2 + loading(x2) ~ age"
    plain = mnlfa.fit(text, pupils, std_lv=std_lv)
    raw = mnlfa.fit(text, pupils.assign(age=pupils["age"] * scale + origin), std_lv=std_lv)
    assert raw.loglik == pytest.approx(plain.loglik, abs=1e-7)
    for name in ("var(f)~age", "var(x1)~age"):
        est, se = raw.parameters.loc[name, ["est", "se"]]
        assert [est * scale, se * abs(scale)] == pytest.approx(
            plain.parameters.loc[name, ["est", "se"]].tolist(), rel=1e-3
        )
    assert raw.program.loglik(raw.vector) == pytest.approx(raw.loglik, abs=1e-6)


@FAR_BASELINE
def test_standard_errors_at_a_far_baseline_are_those_of_its_own_information(pupils):
    fit = mnlfa.fit(NORMAL + "f + var(f) + x2 + loading(x2) ~ age", pupils.assign(age=pupils["age"] + 13), std_lv=True)
    with jax.enable_x64(True):
        information = -np.asarray(jax.hessian(fit.program.loglik)(fit.vector))
        jacobian = np.asarray(jax.jacfwd(fit.program.values)(fit.vector))
    expected = np.sqrt(np.diag(jacobian @ np.linalg.inv(information) @ jacobian.T))
    np.testing.assert_allclose(fit.parameters["se"].fillna(0), expected, rtol=2e-3)


@FAR_BASELINE
def test_age_in_years_and_its_square_with_binary_items(adolescents):
    text, data = BINARY + "f + var(f) + DS2 + loading(DS2) ~ age + age^2", adolescents[:1500]
    assert mnlfa.fit(text, data.assign(age=data["age"] + 15)).loglik == pytest.approx(
        mnlfa.fit(text, data).loglik, abs=1e-4
    )


def test_a_model_that_depends_on_its_origin_is_fitted_as_written(pupils):
    """Without intercept DIF, loading DIF pivots on the factor's origin."""
    data = pupils.assign(age=pupils["age"] + 13)
    fit = mnlfa.fit(NORMAL + "f + loading(x2) ~ age", data)
    formula = mnlfa.fit("f =~ x1 + L*x2 + x3 + x9; f ~ m*1; m :~ g*data(age); L :~ L0 + L1*data(age)", data)
    assert fit.loglik == pytest.approx(formula.loglik, abs=1e-6)


def test_an_items_units_do_not_matter(pupils):
    plain, raw = mnlfa.fit(NORMAL, pupils), mnlfa.fit(NORMAL, pupils.assign(x2=pupils["x2"] * 1e5 + 1e8))
    assert raw.loglik + len(pupils) * np.log(1e5) == pytest.approx(plain.loglik, abs=1e-6)
    assert raw.parameters.loc["f=~x2", "se"] == pytest.approx(plain.parameters.loc["f=~x2", "se"] * 1e5, rel=1e-4)


def test_the_order_of_rows_does_not_matter(adolescents):
    text, data = BINARY + "f + DS2 ~ age", adolescents[:1500]
    fits = [mnlfa.fit(text, rows).parameters[["est", "se"]] for rows in (data, data.sample(frac=1, random_state=1))]
    np.testing.assert_allclose(*fits, atol=1e-5)


def test_an_unidentified_model_still_reports_what_is_identified(pupils):
    fit = diagnosed("f =~ x1 + x2; x5 ~ male*age", pupils)
    assert not fit.trustworthy
    assert undetermined(fit) == {"f=~x2", "f~~f", "x1~~x1", "x2~~x2"}
    design = np.column_stack([np.ones(len(pupils)), pupils["male"], pupils["age"], pupils["male"] * pupils["age"]])
    est, squares = np.linalg.lstsq(design, pupils["x5"])[:2]
    se = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / len(pupils))
    found = fit.parameters.loc[["x5~1", "x5~male", "x5~age", "x5~male:age"], ["est", "se"]]
    np.testing.assert_allclose(found, np.column_stack([est, se]), atol=1e-5)


def test_no_anchor_with_binary_items(adolescents):
    items = ["DS1", "DS2", "DS3", "DS8", "DS13", "DS15"]
    fit = diagnosed(BINARY + f"f + {' + '.join(items)} ~ male", adolescents)
    anchored = mnlfa.fit(BINARY + f"f + {' + '.join(items[1:])} ~ male", adolescents)
    assert "no anchor" in fit.diagnoses[0].cause
    assert undetermined(fit) == {f"{name}~male" for name in ["f", *items]}
    assert fit.loglik == pytest.approx(anchored.loglik, abs=1e-4)
    np.testing.assert_allclose(
        *(each.parameters.loc["f=~DS2", ["est", "se"]].astype(float) for each in (fit, anchored)), rtol=1e-3
    )


def test_collinear_covariates_are_named(pupils):
    fit = diagnosed(NORMAL + "f ~ age + months + male", pupils.assign(months=12 * pupils["age"]))
    assert undetermined(fit) == {"f~age", "f~months"}
    assert "collinear" in fit.diagnoses[0].cause


def test_separation_is_named(adolescents):
    fit = diagnosed(BINARY + "f + DS1 ~ male", adolescents.assign(DS1=adolescents["DS1"] * (1 - adolescents["male"])))
    assert undetermined(fit) == {"DS1~male"}
    assert "separation" in fit.diagnoses[0].cause


def test_an_item_that_one_group_never_saw_is_named(adolescents):
    fit = diagnosed(
        BINARY + "f + DS3 ~ male", adolescents.assign(DS3=adolescents["DS3"].where(adolescents["male"] == 0))
    )
    assert undetermined(fit) == {"DS3~male"}
    assert "DS3 has no responses where male is 1" in fit.diagnoses[0].remedy


def test_a_heywood_case_ends_at_zero(pupils):
    fit, fixed = diagnosed("f =~ x1 + x2 + x7", pupils), mnlfa.fit("f =~ x1 + x2 + x7; x2 ~~ 0*x2", pupils)
    assert (fit.converged, fit.trustworthy, fit.diagnoses[0].parameters) == (True, True, ("x2~~x2",))
    assert fit.loglik == pytest.approx(fixed.loglik, abs=1e-6)
    np.testing.assert_allclose(
        fit.parameters[["est", "se"]].sort_index(), fixed.parameters[["est", "se"]].sort_index(), atol=1e-3
    )


def test_a_variance_started_near_zero_comes_back(pupils):
    assert mnlfa.fit(NORMAL + "x2 ~~ 1e-14?x2", pupils).loglik == pytest.approx(
        mnlfa.fit(NORMAL, pupils).loglik, abs=1e-6
    )


def test_a_correlation_of_one_is_named(pupils):
    fit = diagnosed("f =~ x4 + x1; g =~ x5 + x2", pupils)
    assert "correlation" in fit.diagnoses[0].cause
    assert fit.loglik == pytest.approx(mnlfa.fit("f =~ x4 + x1 + x5 + x2", pupils).loglik, abs=1e-4)


def test_the_first_loading_is_positive_wherever_the_search_starts(pupils):
    turned = mnlfa.fit("f =~ -1?x1 + -1?x2 + -1?x3 + x9; f ~ age", pupils, std_lv=True)
    plain = mnlfa.fit(NORMAL + "f ~ age", pupils, std_lv=True)
    np.testing.assert_allclose(turned.parameters["est"], plain.parameters["est"], atol=1e-5)


def test_stopping_early_is_not_convergence(pupils):
    fit = diagnosed(NORMAL + "var(f) ~ age", pupils, max_iterations=1)
    assert not fit.converged
    assert fit.parameters["se"].isna().all()


@pytest.mark.parametrize("optimizer", ["lbfgs", optax.adam(0.3)], ids=["lbfgs", "adam"])
def test_optax_reaches_the_same_maximum(pupils, optimizer):
    text, data = NORMAL + "f + var(x1) ~ income", pupils.assign(income=pupils["age"] * 2e4)
    found, expected = mnlfa.fit(text, data, optimizer=optimizer), mnlfa.fit(text, data)
    np.testing.assert_allclose(found.parameters[["est", "se"]], expected.parameters[["est", "se"]], rtol=1e-3)


def test_an_optimiser_that_goes_nowhere_is_not_rescued_in_silence(pupils):
    assert not diagnosed(NORMAL + "var(f + x1) ~ age", pupils, optimizer=optax.sgd(0.0)).converged


def test_constraints_that_cannot_hold_are_an_error(pupils):
    with pytest.raises(mnlfa.ModelError, match="a > 2, a < 1"):
        mnlfa.fit("f =~ x1 + a*x2 + x3 + x9; a > 2; a < 1", pupils)


def test_cluster_errors_of_a_logistic_regression_match_the_formula(adolescents):
    fit = mnlfa.fit("DS3 ~ male + age", adolescents, cluster="school")
    found = fit.parameters.loc[["DS3~male", "DS3~age", "DS3|t1"]]
    design = adolescents[["male", "age"]].assign(threshold=-1.0).to_numpy()
    p = 1 / (1 + np.exp(-design @ found["est"].to_numpy()))
    scores = (
        pd.DataFrame(design * (adolescents["DS3"].to_numpy() - p)[:, None])
        .groupby(adolescents["school"])
        .sum()
        .to_numpy()
    )
    bread = np.linalg.inv(design.T * (p * (1 - p)) @ design)
    np.testing.assert_allclose(scores.sum(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(found["se"], np.sqrt(np.diag(bread @ scores.T @ scores @ bread) * 124 / 123), rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (NORMAL + "f + var(f) ~ age", {"group": "school", "equal": "loadings intercepts"}),
        ("f =~ x1..x3; g =~ x4..x6; f + g + var(f) ~ age; g ~ f:age", {}),
    ],
    ids=["groups", "paths"],
)
@FAR_BASELINE
def test_a_far_baseline_in_larger_models(pupils, text, options):
    fits = [mnlfa.fit(text, data, std_lv=True, **options) for data in (pupils, pupils.assign(age=400 - pupils["age"]))]
    assert fits[1].loglik == pytest.approx(fits[0].loglik, abs=1e-6)


def test_a_marker_reversed_in_one_group(pupils):
    turned = pupils.assign(x1=pupils["x1"] * (1 - 2 * pupils["male"]))
    assert mnlfa.fit(NORMAL, turned, group="male").loglik == pytest.approx(
        mnlfa.fit(NORMAL, pupils, group="male").loglik
    )


def test_a_category_that_one_group_skips_is_named(pupils):
    data = pupils.assign(y=np.digitize(pupils["x1"], [4, 5, 6]))
    with pytest.raises(mnlfa.DataError, match="nobody in the group 1 chose the category 2 of y"):
        mnlfa.fit(
            "@ordinal y; @same_scale y\nf =~ x2 + x3 + y", data[(data["y"] != 2) | (data["male"] == 0)], group="male"
        )


def test_a_factor_that_is_its_sole_indicator_predicts_a_binary_outcome(pupils):
    data = pupils.assign(passed=pupils["x4"] > 3)
    latent, observed = mnlfa.fit("f =~ x5; passed ~ f", data), mnlfa.fit("x5 ~ 1; passed ~ x5", data)
    assert latent.loglik == pytest.approx(observed.loglik, abs=1e-3)
    slopes = latent.parameters.loc["passed~f"], observed.parameters.loc["passed~x5"]
    np.testing.assert_allclose(*(slope[["est", "se"]].astype(float) for slope in slopes), rtol=1e-3)


@pytest.mark.slow
def test_a_product_is_the_same_whichever_factor_is_integrated(pupils):
    first, second = (mnlfa.fit(f"f =~ x1..x3; g =~ x4; x9 ~ f + g + {term}", pupils) for term in ("f:g", "g:f"))
    np.testing.assert_allclose(first.parameters[["est", "se"]], second.parameters[["est", "se"]], atol=2e-4)


def kinds(fit):
    return {each.kind for each in fit.diagnoses}


@pytest.fixture(params=["continuous", "binary"])
def either(request, pupils, adolescents):
    """A model whose marker is `first` and which has the item `y`, with its data."""
    if request.param == "continuous":
        text, data = "f =~ first + x2 + y + x9\n", pupils.rename(columns={"x1": "first", "x3": "y"})
    else:
        text = "f =~ first + DS2 + y + DS8 + DS13 + DS15\n"
        data = adolescents[:1500].rename(columns={"DS1": "first", "DS3": "y"})
    return text, data.assign(study=np.resize(list("ABC"), len(data)))


def test_a_constant_item_is_refused(either):
    text, data = either
    with pytest.raises(mnlfa.DataError, match="every response to y is 1"):
        mnlfa.fit(text, data.assign(y=1))


@pytest.mark.parametrize(("terms", "named"), [("wave", "f~wave"), ("male + female", "f~male, f~female")])
def test_terms_that_add_up_to_a_constant_are_named(either, terms, named):
    text, data = either
    fit = diagnosed(f"{text}f ~ age + {terms}", data.assign(wave=2.5, female=1 - data["male"]))
    without = mnlfa.fit(text + "f ~ age" + " + male" * ("male" in terms), data)
    assert fit.diagnoses[0].cause == f"the terms of {named} are constant or collinear in these data"
    np.testing.assert_allclose(
        *(each.parameters.loc["f~age", ["est", "se"]].astype(float) for each in (fit, without)), rtol=2e-3
    )


def test_an_item_that_one_study_never_gave(either):
    text, data = either[0], either[1].assign(y=lambda data: data["y"].where(data["study"] != "B"))
    assert mnlfa.fit(text + "@group study", data).trustworthy
    fit = diagnosed(text + "f + y + loading(y) ~ study", data)
    assert all("y" in name and "[B]" in name for name in undetermined(fit))
    assert "y has no responses where study is B" in fit.diagnoses[0].remedy


@pytest.mark.parametrize("seed", range(4))
def test_a_marker_that_measures_nothing(either, seed):
    """Its loading has either sign by chance, and the others must have the right size on that side."""
    text, data = either
    data = data.assign(first=np.random.default_rng(seed).permutation(data["first"]))
    fit, standard = diagnosed(text + "f ~ age", data), mnlfa.fit(text + "f ~ age", data, std_lv=True)
    assert (fit.trustworthy, kinds(fit)) == (True, {"weak marker"})
    assert fit.loglik == pytest.approx(standard.loglik, abs=1e-4)
    loadings = standard.parameters["est"]
    assert fit.parameters.loc["f=~y", "est"] == pytest.approx(loadings["f=~y"] / loadings["f=~first"], rel=0.02)


def test_a_reverse_worded_marker_turns_the_other_loadings(either):
    text, data = either
    plain, turned = (
        mnlfa.fit(text, each).parameters.loc["f=~y"] for each in (data, data.assign(first=1 - data["first"]))
    )
    assert [-turned["est"], turned["se"]] == pytest.approx([plain["est"], plain["se"]], rel=1e-3)


@pytest.mark.filterwarnings("ignore:.*sets the scale")
@pytest.mark.parametrize("sign", [1, -1])
def test_a_marker_whose_loading_depends_on_a_year(either, sign):
    text, data = either
    text += "f + var(f) + first + loading(first) ~ age"
    fit, centred = mnlfa.fit(text, data.assign(age=1980 + sign * data["age"])), mnlfa.fit(text, data)
    assert fit.loglik == pytest.approx(centred.loglik, abs=1e-4)
    assert fit.program.loglik(fit.vector) == pytest.approx(fit.loglik, abs=1e-4)
    assert fit.parameters.loc["var(f)~age", "se"] == pytest.approx(centred.parameters.loc["var(f)~age", "se"], rel=1e-3)


def test_a_weak_marker_in_groups_with_equal_loadings(pupils):
    data = pupils.assign(x1=np.random.default_rng(0).permutation(pupils["x1"]))
    options = {"group": "school", "equal": "loadings"}
    assert diagnosed(NORMAL, data, **options).loglik == pytest.approx(
        mnlfa.fit(NORMAL, data, std_lv=True, **options).loglik, abs=1e-6
    )


def test_a_year_with_a_nominal_item(pupils):
    text, data = "@nominal y\n" + NORMAL + "f =~ y; f + y + loading(y) ~ age", pupils.assign(y=pupils["x4"] // 2.2)
    fit = mnlfa.fit(text, data.assign(age=1980 - data["age"]))
    assert fit.loglik == pytest.approx(mnlfa.fit(text, data).loglik, abs=1e-4)


def test_a_baseline_variance_beyond_floating_point_has_no_standard_error(pupils):
    text = NORMAL + "var(x2) ~ age + age^2"
    fit, centred = diagnosed(text, pupils.assign(age=1980 - pupils["age"])), mnlfa.fit(text, pupils)
    assert (fit.trustworthy, fit.diagnoses[0].parameters) == (True, ("x2~~x2",))
    assert np.isnan(fit.parameters.loc["x2~~x2", "se"])
    assert fit.parameters.loc["var(x2)~age^2", "z"] == pytest.approx(
        centred.parameters.loc["var(x2)~age^2", "z"], rel=1e-3
    )


@pytest.mark.parametrize(
    ("more", "x3", "finding"),
    [
        ("@group male", "x3 * male", "x3 is constant where male is 0"),
        ("x3 + loading(x3) + var(x3) ~ male", "x3 * male", "x3 is constant where male is 0"),
        ("", "2 * x1", "x1 and x3 are perfectly correlated"),
    ],
)
def test_a_likelihood_without_limit_is_named(pupils, more, x3, finding):
    fit = diagnosed(NORMAL + more, pupils.assign(x3=pupils.eval(x3)))
    assert not fit.converged
    assert fit.diagnoses[0].cause.startswith(finding)


def test_separation_in_a_group_names_the_group(adolescents):
    fit = diagnosed(BINARY, adolescents.assign(DS3=adolescents["DS3"] * adolescents["male"]), group="male")
    assert undetermined(fit) == {"f=~DS3[0]", "DS3|t1[0]"}
    assert "DS3 is constant where male is 0" in fit.diagnoses[0].remedy


def test_a_repeated_binary_item_has_no_finite_loading(adolescents):
    fit = diagnosed(BINARY, adolescents.assign(DS3=adolescents["DS1"]))
    assert not fit.trustworthy
    assert {"f=~DS1", "f=~DS3"} <= undetermined(fit)


@pytest.mark.slow
def test_a_correlation_of_one_with_binary_items(adolescents):
    fit = diagnosed("@std_lv\nf =~ DS1 + DS8 + DS3; g =~ DS2 + DS13 + DS15", adolescents[:1500])
    assert fit.diagnoses[0].parameters == ("f~~g",)
    assert np.isnan(fit.parameters.loc["f~~g", "se"])
    assert fit.loglik == pytest.approx(mnlfa.fit(BINARY, adolescents[:1500]).loglik, abs=0.01)


def test_fewer_rows_than_parameters(either):
    text, data = either
    fit = diagnosed(text + "f + var(f) + y ~ age", data.drop_duplicates(["first", "y", text.split()[-1], "male"])[:14])
    assert not fit.trustworthy
    assert "too few rows" in kinds(fit)


@pytest.mark.parametrize(("count", "trustworthy"), [(5, False), (12, True)])
def test_fewer_clusters_than_parameters(either, count, trustworthy):
    text, data = either
    fit = diagnosed(text + "f ~ age", data.assign(site=np.arange(len(data)) % count), cluster="site")
    assert (kinds(fit), fit.trustworthy) == ({"few clusters"}, trustworthy)


def test_one_cluster_is_refused(pupils):
    with pytest.raises(mnlfa.DataError, match="one cluster gives no standard errors"):
        mnlfa.fit(NORMAL, pupils.assign(site=1), cluster="site")


def test_a_level_that_is_one_cluster_has_no_sound_error(pupils):
    site = np.arange(len(pupils)) % 30
    fit = diagnosed(NORMAL + "f ~ treated", pupils.assign(site=site, treated=1 * (site == 0)), cluster="site")
    assert (fit.trustworthy, fit.diagnoses[0].cause) == (False, "treated is 1 in only 1 of the clusters")


def test_a_steep_item_among_four_factors_is_integrated_accurately():
    """The factors are independent, so the truth is a sum of integrals in one dimension."""
    loadings = {factor: (7 if factor == "f" else 1.5, 1) for factor in "fghk"}
    lines = [f"{f} =~ {a}*{f}1 + {b}*{f}2; {f}1 + {f}2 | 0.5*t1" for f, (a, b) in loadings.items()]
    text = "\n".join(["@std_lv", *lines, "f ~~ 0*g + 0*h + 0*k; g ~~ 0*h + 0*k; h ~~ 0*k"])
    data, z = mnlfa.simulate(text, n=300, seed=0), np.linspace(-8, 8, 4001)
    expected = 0.0
    for factor, sizes in loadings.items():
        signs = 2 * data[[f"{factor}1", f"{factor}2"]].to_numpy()[:, :, None] - 1
        given_z = (1 / (1 + np.exp(-signs * (np.outer(sizes, z) - 0.5)))).prod(axis=1)
        expected += np.log(given_z @ np.exp(-(z**2) / 2) * (z[1] - z[0]) / np.sqrt(2 * np.pi)).sum()
    assert mnlfa.fit(text, data, integration="aligned").loglik == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_the_error_of_a_high_correlation_among_four_factors():
    """Equal correlations are one general factor's doing, so the truth is an integral in two dimensions."""
    items = "\n".join(f"{f} =~ 3*{f}1 + 2*{f}2; {f}1 + {f}2 | 0.5*t1" for f in "fghk")
    text = f"@std_lv\n{items}\nf ~~ r*g + r*h + r*k; g ~~ r*h + r*k; h ~~ r*k"
    data = mnlfa.simulate(text.replace("r*", "0.75*"), n=300, seed=0)
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    weights /= weights.sum()

    def loglik(r):
        factor, given_general = np.sqrt(r) * z[:, None] + np.sqrt(1 - r) * z, 1.0
        for f in "fghk":
            signs = 2 * data[[f"{f}1", f"{f}2"]].to_numpy()[:, :, None, None] - 1
            chances = 1 / (1 + np.exp(-signs * (np.multiply.outer([3, 2], factor) - 0.5)))
            given_general *= chances.prod(axis=1) @ weights
        return np.log(given_general @ weights).sum()

    est, se = mnlfa.fit(text, data, integration="aligned").parameters.loc["f~~g", ["est", "se"]]
    down, centre, up = (loglik(est + step * se) for step in (-0.1, 0, 0.1))
    assert (up - down) / 0.2 == pytest.approx(0, abs=0.03)
    assert (up - 2 * centre + down) / 0.01 == pytest.approx(-1, abs=0.01)


def test_a_variance_fixed_far_from_the_data_is_diagnosed(pupils):
    data, model = pupils.assign(born=26 - pupils["age"]), "f =~ x1 + x2 + x3; f + var(f) ~ {}"
    with pytest.warns(mnlfa.FitWarning, match="far baseline: the scale of f"):
        far = mnlfa.fit(model.format("born"), data, std_lv=True)
    centred = mnlfa.fit(model.format("center(born)"), data, std_lv=True)
    assert far.trustworthy and far.loglik == pytest.approx(centred.loglik) and not centred.diagnoses


def test_an_empty_cell_of_an_interaction_on_a_factors_mean(pupils):
    data = pupils[(pupils["school"] != "Pasteur") | (pupils["male"] == 0)]
    fit = diagnosed("f =~ x4 + x5 + x6; f ~ school*male", data)
    assert not fit.trustworthy and undetermined(fit) == {"f~school[Pasteur]:male"}


@pytest.mark.parametrize("items", ["y0..y4", "y4 + y0..y3"])
def test_an_item_that_may_have_no_residual_is_named_whichever_is_the_marker(items):
    rng = np.random.default_rng(2)
    logits = rng.normal(size=(300, 1)) * [1.5, 1.5, 1.5, 1.5, 7] + rng.logistic(size=(300, 5))
    fit = diagnosed(f"f =~ {items}", pd.DataFrame(1 * (logits > 0)).add_prefix("y"))
    assert [(each.kind, each.parameters) for each in fit.diagnoses] == [("steep item", ("f=~y4",))]
    assert fit.trustworthy


@pytest.mark.filterwarnings("ignore::mnlfa_lang.FitWarning")
@pytest.mark.parametrize(("seed", "kinds"), [(7, ["steep item"]), (0, [])])
def test_a_loading_near_5_is_named_only_if_it_is_within_two_errors_of_0(seed, kinds):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(200, 1)) * [1.5, 1.5, 1.5, 1.5, 4] + rng.logistic(size=(200, 5))
    fit = mnlfa.fit("f =~ y0..y4", pd.DataFrame(1 * (logits > 0)).add_prefix("y"), std_lv=True)
    est, se = fit.parameters.loc["f=~y4", ["est", "se"]]
    assert 4 < est < 6 and (est < 2 * se) == bool(kinds)
    assert [each.kind for each in fit.diagnoses] == kinds
