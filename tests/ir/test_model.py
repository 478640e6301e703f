import subprocess
import sys

import pytest

import mnlfa_lang as mnlfa

RICH = """
@group male; @equal loadings; @ordinal o1; @censored o2 lower=1
f =~ x1 + a*start(1)*x2 + L*x3 + o1 + o2
f + var(f) ~ spline(age, 2) + site
L :~ L0 + L1*data(age); twice := 2*a; a > 0
"""


def test_json_round_trip(survey):
    model = mnlfa.lower(RICH, survey)
    assert mnlfa.Model.from_json(model.to_json()) == model
    with pytest.raises(mnlfa.ModelError, match="JSON"):
        mnlfa.Model.from_json("{}")


def test_immutable_all_the_way_down(survey):
    model = mnlfa.lower(RICH, survey)
    assert hash(model) == hash(mnlfa.lower(RICH, survey))
    for record, field in ((model, "factors"), (model.parameters[0], "value"), (model.options, "link")):
        with pytest.raises(AttributeError):
            setattr(record, field, None)


def test_printing(survey):
    assert str(mnlfa.lower("f =~ x1 + a*u1\nf ~ center(age, 15) + site[B]\na > 0", survey)).splitlines() == [
        "Factors     f",
        "Items       continuous: x1",
        "            binary (logit; 0 < 1): u1",
        "Covariates  age site (reference A)",
        "Vs. lavaan  two values make u1 binary; `@continuous` gives a linear model",
        "",
        "Parameter         Status      Label  From",
        "f=~x1             fixed at 1         line 1",
        "f=~u1             free #1     a      line 1",
        "f~center(age,15)  free #2            line 2",
        "f~site[B]         free #3            line 2",
        "x1~1              free #4            default",
        "x1~~x1            free #5            default",
        "u1|t1             free #6            default",
        "f~1               fixed at 0         default",
        "f~~f              free #7            default",
        "",
        "a > 0",
        "",
        "7 free parameters",
    ]


def test_checking_imports_neither_jax_nor_pandas():
    code = "import sys, mnlfa_lang as m; m.check('f =~ y1..y3'); sys.exit(bool({'jax', 'pandas'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
