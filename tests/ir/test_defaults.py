import pytest

import mnlfa_lang as mnlfa

ONE = "f =~ x1 + x2 + x3\n"
TWO = ONE + "g =~ x4 + x5 + x6\n"
THREE = TWO + "h =~ x7 + x8 + x9\n"


def test_one_factor(table):
    items = {name: "free" for k in "123" for name in (f"x{k}~1", f"x{k}~~x{k}")}
    assert table(ONE) == {"f=~x1": 1, "f=~x2": "free", "f=~x3": "free", "f~1": 0, "f~~f": "free"} | items


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (ONE + "@std_lv", {"f=~x1": "free", "f~~f": 1}),
        (ONE + "@std_lv; f ~~ NA*f; f =~ 1*x2", {"f=~x2": 1, "f~~f": "free"}),
        ("f =~ NA*x1 + x2 + x3; f ~~ 1*f", {"f=~x1": "free", "f~~f": 1}),
        ("f =~ x1 + 1*x2 + x3", {"f=~x1": 1, "f=~x2": 1}),
        ("f =~ x1", {"x1~~x1": 0}),
        ("f =~ x1; x1 ~~ x1", {"x1~~x1": "free"}),
        (ONE + "f ~ 1; x1 ~ 0", {"f~1": "free", "x1~1": 0}),
        (ONE + "x1 + x2 ~ 0*1", {"x1~1": 0, "x2~1": 0, "x3~1": "free"}),
        (ONE + "x1 + x2 ~ male + age", {"x1~male": "free", "x1~age": "free", "x2~male": "free", "x2~age": "free"}),
        (THREE + "top =~ f + g + h", {"top=~f": 1, "top=~g": "free"}),
        ("f =~ u1 + o1; @ordinal o1", {"u1|t1": "free", "o1|t3": "free", "u1~1": None, "u1~~u1": None, "o1|t4": None}),
        (TWO + "cor(f, g) ~ age; f ~~ 0*g", {"f~~g": 0, "cor(f,g)~age": "free"}),
        (ONE + "cor(x1, x2) ~ age", {"x1~~x2": "free"}),
        (TWO + "g ~ f:age", {"g~f": "free", "g~f:age": "free"}),
        (TWO + "f ~~ 0*f", {"f~~g": 0}),
    ],
)
def test_fixed_and_free(table, model, expected):
    found = table(model)
    assert {name: found.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("model", "covariances"),
    [
        (THREE, "f~~g f~~h g~~h"),
        (TWO + "g ~~ f", "g~~f"),
        (THREE + "h ~ f + g", "f~~g"),
        (THREE + "g + h ~ f", "g~~h"),
        (THREE + "g ~ f; h ~ g", ""),
        (THREE + "top =~ f + g + h", ""),
        (TWO + "f ~ age", "f~~g"),
        (ONE + "x1 + x2 ~ age", ""),
        ("x1 + x2 ~ age", "x1~~x2"),
        ("x1 ~ age; x2 ~ x1", ""),
        (ONE + "f + x4 ~ age", "f~~x4"),
        ("u1 + x1 ~ age", "u1~~x1"),
    ],
)
def test_default_covariances(survey, model, covariances):
    rows = mnlfa.lower(model, survey).parameters
    assert [row.name for row in rows if row.slot.kind == "covariance"] == covariances.split()


@pytest.mark.parametrize(
    ("model", "family", "categories"),
    [
        ("f =~ u1", "binary", "0 1"),
        ("f =~ o1", "continuous", ""),
        ("f =~ u1; @continuous u1", "continuous", ""),
        ("f =~ o1; @ordinal o1..o3", "ordinal", "1 2 3 4"),
        ("f =~ o1; o1 | t1", "ordinal", "1 2 3 4"),
        ("f =~ o1; threshold(o1, 2) ~ age", "ordinal", "1 2 3 4"),
        ("f =~ o1; @levels o1 4 3 2 1 0", "ordinal", "4 3 2 1"),
        ("f =~ often; @levels often never often always", "ordinal", "never often always"),
        ("f =~ o1; @poisson o1", "poisson", ""),
    ],
)
def test_item_families(survey, model, family, categories):
    (item,) = mnlfa.lower(model, survey).items
    assert (item.family, item.categories) == (family, tuple(categories.split()))
