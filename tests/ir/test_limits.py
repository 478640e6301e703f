"""Each limit in docs/data.md lets its own value pass, and refuses more within a second."""

import time

import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa


def refuse(text, cause, data=None):
    mnlfa.lower("y ~ x")  # builds the parser
    start = time.thread_time()
    with pytest.raises(mnlfa.MnlfaError, match=cause) as caught:
        mnlfa.lower(text, data)
    assert time.thread_time() - start < 1
    assert caught.value.remedy


def summed(template, count):
    return " + ".join(template.format(k) for k in range(count))


TOO_MUCH = {
    "characters": ("y ~ x\n" * 5_000_000, "200,000 characters"),
    "parentheses": ("y ~ " + "(" * 99_000 + "a" + ")" * 99_000, "nested"),
    "signs": ("y ~ " + "-" * 30_000 + "a", "nested"),
    "powers": ("y ~ a" + "^2" * 15_000, "nested"),
    "tokens": ("y ~ a" + "+a" * 99_000, "60,000 names"),
    "levels of levels": ("y ~ a" + "[B]" * 30_000, "nested"),
    "range": ("f =~ x1..x99999", "too long"),
    "items": ("f =~ x1..x1999", "1,000 items"),
    "items written out": ("f =~ " + summed("x{}", 10_000), "1,000 items"),
    "factors": ("".join(f"f{k} =~ x{k}\n" for k in range(400)), "20,000 parameters"),
    "parameters": ("x1..x900 ~~ x1..x900", "20,000 parameters"),
    "effects": ("f =~ x1..x900; x1..x900 ~ z1..z900", "20,000 parameters"),
    "groups": (f"f =~ x1..x100; @group g; @levels g {summed('{}', 200).replace('+', '')}", "20,000 parameters"),
    "repeats": ("f =~ x1..x900\n" * 500, "names and terms"),
    "pairs": ("f =~ x1..x900; loading(x1..x900, x1..x900) ~ a", "names and terms"),
    "crossing": ("y ~ " + "*".join(f"log(a{k})" for k in range(40)), "1,000 columns"),
    "columns": ("y ~ " + summed("x{}", 20_000), "1,000 columns"),
    "power": ("y ~ " + "a:" * 20 + "a", "power"),
    "df": ("y ~ spline(a, 21)", "21 df"),
    "listed levels": (f"y ~ g; @levels g {summed('{}', 20_000).replace('+', '')}", "too many"),
    "listed categories": (f"f =~ y; @levels y {summed('{}', 51).replace('+', '')}", "50 categories"),
    "thresholds": ("y | t999999999", "50 categories"),
    "splines": ("y ~ " + "spline(" * 9 + "a" + ", knots=c(1, 2, 3, 4, 5))[1]" * 9, "operations"),
    "doubling": ("y ~ a0*x\n" + "".join(f"a{k + 1} := a{k}*a{k}\n" for k in range(50)), "operations"),
    "definitions": (
        "y ~ a99*x\n" + "".join(f"a{k} := {'exp(' * 55}a{k + 1}{')' * 55}\n" for k in range(99)),
        "chain|nests",
    ),
    "unpaired quotes": ("y ~ " + "\u2018a " * 60_000, "unexpected"),
    "unpaired brackets": ("y ~ \u00e9" + "[a" * 90_000, "never closed"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_a_model_past_a_limit(case):
    refuse(*TOO_MUCH[case])


@pytest.fixture(scope="module")
def million():
    numbers = np.arange(1_000_000)
    return pd.DataFrame({"y": numbers / 7, "number": numbers, "text": "P" + pd.Series(numbers).astype(str)})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y ~ text", "200 levels"),
        ("y ~ number; @categorical number", "200 levels"),
        ("y ~ 1; @group text", "200 levels"),
        ("f =~ y + number; @ordinal number", "50 categories"),
    ],
)
def test_a_million_levels(million, text, cause):
    refuse(text, cause, million)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y0 ~ y1..y9999", "1,000 columns"),
        ("".join(f"y{k} ~ b{k}*y0\n" for k in range(1, 300)), "20,000 parameters"),
    ],
    ids=["columns", "labels"],
)
def test_ten_thousand_columns(text, cause):
    refuse(text, cause, pd.DataFrame(np.random.default_rng(0).random((5, 10_000))).add_prefix("y"))


def test_the_limits_themselves_pass():
    frame = pd.DataFrame({"u": np.arange(1000) % 50, "g": np.arange(1000) % 200})
    model = mnlfa.lower("f =~ u; f ~ g + spline(u2, 20) + u2^10; @ordinal u; @categorical g", frame.assign(u2=frame.g))
    assert (len(model.items[0].categories), len(model.terms)) == (50, 199 + 20 + 1)
    assert len(mnlfa.lower("f =~ x1..x999; f ~ z1..z1000").terms) == 1000
    assert mnlfa.lower("y ~ " + "(" * 50 + "x" + ")" * 50 + " " * 199_000).n_free == 3
    refuse("y ~ g; @categorical g", "200 levels", frame.assign(y=frame.u, g=np.arange(1000) % 201))
    refuse("y ~ g", "200 levels", frame.assign(y=frame.u, g=pd.Categorical(np.arange(1000) % 201)))
    refuse("f =~ u; @ordinal u", "50 categories", frame.assign(u=np.arange(1000) % 51))
