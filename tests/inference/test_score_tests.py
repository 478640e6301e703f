"""Score tests approach the likelihood ratio where the effect is small and the sample large."""

import pandas as pd
import pytest

import mnlfa_lang as mnlfa

CONTINUOUS = "f =~ x1 + x2 + x3 + x9; f ~ age\n"
BINARY = "@std_lv\nf =~ DS1 + DS2 + DS3 + DS8 + DS13; f ~ male\n"


def assert_like_the_refit(model, data, addition, name, rel, **options):
    fit, larger = mnlfa.fit(model, data, **options), mnlfa.fit(model + addition, data, **options)
    tests = fit.score_tests(add=addition)
    assert list(tests.index) == [name]
    assert tests.chisq[name] == pytest.approx(mnlfa.compare(fit, larger).chisq, rel=rel)
    assert tests.epc[name] == pytest.approx(larger.parameters.est[name], rel=rel)
    return fit, tests


@pytest.mark.parametrize("se", [None, "robust"])
@pytest.mark.parametrize(
    ("addition", "name"),
    [("x2 ~ male", "x2~male"), ("loading(x3) ~ age", "loading(f,x3)~age"), ("var(x2) ~ age", "var(x2)~age")],
)
def test_continuous_items(addition, name, se):
    truth = """f =~ 1*x1 + .8*x2 + .9*x3 + .7*x9; f ~ .3*age
        x2 ~ .08*male; loading(x3) ~ .05*age; var(x2) ~ .05*age"""
    covariates = pd.DataFrame({"male": [0, 1] * 3, "age": [-1, 0, 1] * 2})
    data = mnlfa.simulate(truth, covariates, n=10_000, seed=1)
    assert_like_the_refit(CONTINUOUS, data, addition, name, 0.05, **({"se": se} if se else {}))


@pytest.mark.parametrize("options", [{}, {"cluster": "school"}])
def test_binary_items(adolescents, options):
    fit, tests = assert_like_the_refit(BINARY, adolescents, "DS8 ~ male", "DS8~male", 0.1, **options)
    assert fit.score_tests().chisq["DS8~male"] == pytest.approx(tests.chisq["DS8~male"], rel=1e-2)


def test_additions_must_keep_the_data(pupils):
    fit = mnlfa.fit(CONTINUOUS, pupils)
    for addition in ("f =~ x4", "x2 ~ grade"):
        with pytest.raises(mnlfa.DataError, match="change the items"):
            fit.score_tests(add=addition)
    with pytest.raises(mnlfa.ModelError, match="no new parameter"):
        fit.score_tests(add="f ~ age")
    with pytest.raises(mnlfa.OptionError, match="kind of errors"):
        fit.score_tests(add="x2 ~ age\n@se robust")


def test_additions_may_not_remove_a_default(pupils):
    fit = mnlfa.fit("f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; h =~ x7 + x8 + x9", pupils)
    with pytest.raises(mnlfa.ModelError, match="remove f~~g"):
        fit.score_tests(add="g ~ f")
    assert list(fit.score_tests(add="x2 ~ male").index) == ["x2~male"]
