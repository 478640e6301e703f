import pandas as pd
import pytest
from conftest import EXAMPLES

import mnlfa_lang as mnlfa


@pytest.mark.parametrize(
    ("text", "options", "remedy"),
    [
        ("", {"missing": "listwise"}, "full information"),
        ("@missing fiml", {}, "full information"),
        ("", {"ordinal": True}, "ordinal items"),
        ("", {"ordered": ["x1"]}, "@ordinal"),
        ("", {"estimator": "MLR"}, "@se robust"),
        ("loading(f) ~ age", {}, "Name its indicators"),
    ],
)
def test_a_habit_from_lavaan_gets_its_remedy(pupils, text, options, remedy):
    with pytest.raises(mnlfa.MnlfaError, match=remedy):
        mnlfa.lower("f =~ x1..x3\n" + text, pupils, **options)


def test_wald_takes_terms_as_the_model_writes_them(pupils):
    fit = mnlfa.fit("f =~ x1..x3; f ~ spline(age, 2); loading(x2) ~ male", pupils)
    assert fit.wald("f ~ spline(age, 2)") == fit.wald("f~spline(age,2)[1]", "f~spline(age,2)[2]")
    assert fit.wald("loading(x2) ~ male").chisq == pytest.approx(fit.parameters.loc["loading(f,x2)~male", "z"] ** 2)


def test_a_score_test_follows_the_refit_where_the_model_leaves_much_out():
    data = pd.read_csv(EXAMPLES / "bfi.csv")
    model, added = "@ordinal N1..N5\n@std_lv\nN =~ N1..N5; C =~ C1..C5; N + C ~ spline(age, 3)\n", "loading(C2) ~ age10"
    fit, refit = mnlfa.fit(model, data), mnlfa.fit(model + added, data)
    found = fit.score_tests(add=added).iloc[0]
    assert found["chisq"] == pytest.approx(mnlfa.compare(fit, refit).chisq, rel=0.3)
    assert found["epc"] * refit.parameters.loc["loading(C,C2)~age10", "est"] > 0
