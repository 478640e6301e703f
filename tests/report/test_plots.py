import numpy as np
import pytest

import mnlfa_lang as mnlfa

MODEL = "@std_lv\nf =~ x4 + x5 + x6; f + var(f) ~ age + male; x6 + loading(x6) ~ male"


def test_the_curves_are_the_models(pupils):
    fit = mnlfa.fit(MODEL, pupils)
    est, (means, sds) = fit.parameters["est"], fit.plot.factors().axes
    age, mean = means.lines[1].get_data()
    np.testing.assert_allclose(mean, est["f~age"] * age + est["f~male"])
    np.testing.assert_allclose(sds.lines[0].get_ydata(), np.exp(est["var(f)~age"] * age / 2))
    band, se = means.collections[0].get_paths()[0].vertices, fit.parameters["se"]["f~age"]
    assert np.ptp(band[band[:, 0] == age[-1], 1]) == pytest.approx(2 * 1.96 * se * age[-1], rel=1e-3)
    (item,) = fit.plot.items().axes
    f, expected = item.lines[1].get_data()
    np.testing.assert_allclose(expected, est["x6~1"] + est["x6~male"] + (est["f=~x6"] + est["loading(f,x6)~male"]) * f)


def test_ignoring_dif_moves_scores_to_those_of_the_model_without_it(pupils):
    fit, naive = mnlfa.fit(MODEL, pupils), mnlfa.fit(MODEL.rpartition(";")[0], pupils)
    fair, ignoring = (
        (each.scores()["f"] - each.scores()["f"].mean()) / each.scores()["f"].std() for each in (fit, naive)
    )
    boys = fit.plot.score_shifts().axes[0].lines[3].get_ydata()
    np.testing.assert_allclose(boys, (ignoring - fair)[pupils["male"] == 1], atol=1e-4)


@pytest.mark.filterwarnings("error::UserWarning")
def test_many_long_levels_still_fit_on_the_page(pupils):
    pupils["site"] = [f"Regional hospital number {k % 20}" for k in range(301)]
    plot = mnlfa.fit("f =~ x4 + x5 + x6; f + x6 ~ site", pupils).plot
    for figure in (plot.factors(), plot.items(), plot.effect_sizes(), plot.means()):
        png, shown = figure._repr_png_()
        assert (png[1:4], shown["width"] <= 720) == (b"PNG", True)
        assert all(axes.get_window_extent().height > figure.dpi for axes in figure.axes)


def test_mistakes(pupils):
    plain, plot = mnlfa.fit("f =~ x4 + x5 + x6", pupils).plot, mnlfa.fit(MODEL, pupils).plot
    for call, message in (
        (plain.factors, "needs a covariate"),
        (plain.effect_sizes, "no DIF"),
        (lambda: plot.factors("agee"), "Did you mean age"),
        (lambda: plot.items(items="x7"), "not an item"),
        (lambda: plot.information(age=range(30)), "lines"),
    ):
        with pytest.raises(mnlfa.OptionError, match=message):
            call()


def test_an_untrustworthy_fits_report_says_so_and_draws_nothing(pupils):
    with pytest.warns(mnlfa.FitWarning):
        page = mnlfa.fit("f =~ x1 + x2", pupils, std_lv=True).report()
    assert "Options in force: std_lv = True." in page
    assert "do not trust these results" in page
    assert "<img" not in page


def test_results_show_in_a_notebook(pupils):
    fit = mnlfa.fit(MODEL, pupils)
    assert fit._repr_html_().count("<table") == 2
    assert "<td>x6~male</td>" in fit.bootstrap(2, seed=1)._repr_html_()
    assert repr(fit.summary()) == str(fit.summary())
