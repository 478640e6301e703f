import numpy as np
import pytest
from scipy.interpolate import CubicSpline

import mnlfa_lang as mnlfa
from mnlfa_lang.data.sample import read_covariates
from mnlfa_lang.data.table import Table

ONE = "f =~ x1 + x2 + x3\n"
TWO = ONE + "g =~ x4 + x5 + x6\n"


def design(model, frame):
    return read_covariates(model, Table(frame)).design([term.expression for term in model.terms])


@pytest.mark.parametrize(
    ("right", "expansion"),
    [
        ("male*age", "male age male:age"),
        ("male:age + age:male", "male:age"),
        ("male*age*x4", "male age male:age x4 male:x4 age:x4 male:age:x4"),
        ("male*(age + age^2)", "male age age^2 male:age male:age^2"),
        ("I(age^2) + age^2 + age:age", "age^2"),
        ("log(age) + I(age/10)", "log(age) I(age/10)"),
        ("site", "site[B] site[C]"),
        ("site[C]", "site[C]"),
        ("site*age", "site[B] site[C] age site[B]:age site[C]:age"),
        ("site; @reference site C", "site[A] site[B]"),
        ("site; @levels site B C A", "site[C] site[A]"),
        ("grade", "grade"),
        ("grade; @categorical grade", "grade[8] grade[9]"),
        ("spline(age, 2)", "spline(age,2)[1] spline(age,2)[2]"),
        ("x4..x6:male", "x4:male x5:male x6:male"),
    ],
)
def test_expansion(survey, right, expansion):
    rows = mnlfa.lower(f"{ONE}f ~ {right}", survey).parameters
    assert [row.name for row in rows if row.term] == [f"f~{term}" for term in expansion.split()]


@pytest.mark.parametrize(
    ("statement", "names"),
    [
        ("loading(x2) ~ male", "loading(f,x2)~male"),
        ("x2 ~ f:male", "loading(f,x2)~male"),
        ("x2 ~ male*f", "x2~male loading(f,x2)~male"),
        ("loading(x3 + x4) ~ age", "loading(f,x3)~age loading(g,x4)~age"),
        ("g =~ x2; loading(g, x2) ~ age", "g=~x2 loading(g,x2)~age"),
        ("var(x1..x2) + var(f) ~ age", "var(x1)~age var(x2)~age var(f)~age"),
        ("cor(f, g) ~ age", "cor(f,g)~age"),
        ("g ~ f:age", "g~f:age g~f"),
        ("x2 ~ f", ""),
        ("f ~ `my score`", "f~`my score`"),
    ],
)
def test_left_sides(table, statement, names):
    assert " ".join(name for name in table(TWO + statement) if name not in table(TWO)) == names


@pytest.mark.parametrize("label", ["b", "cp", "b_12", "beta1", "λ1", '"slope"', '"male"', "slope"])
def test_a_label_before_a_star(survey, label):
    constraint = "; slope > 0" * (label == "slope")
    (row,) = [row for row in mnlfa.lower(f"{ONE}f ~ {label}*age{constraint}", survey).parameters if row.term]
    assert (row.name, row.labels) == ("f~age", (label.strip('"'),))


@pytest.mark.parametrize("name", ["X1", "x10", "ag", "mael", "slope", "Male"])
def test_a_doubtful_name_before_a_star_is_refused(survey, name):
    with pytest.raises(mnlfa.ModelError, match=f'"{name}"\\*age'):
        mnlfa.lower(f"{ONE}f ~ {name}*age", survey)


def test_zero_fixes_all_the_dummy_codes_of_a_term(table):
    found = table(ONE + "f ~ 0*site")
    assert found["f~site[B]"] == found["f~site[C]"] == 0


def test_without_data_a_star_is_undecided():
    model = mnlfa.lower(ONE + "f ~ male*age + 0.5*z")
    assert {row.name: row.origin for row in model.parameters if row.term} == {"f~male*age": "undecided", "f~z": "user"}
    assert "undecided without data" in str(model)


@pytest.mark.parametrize(
    ("text", "columns", "items"),
    [
        ("y1..y10", "y10 z y2 y1 y11", "y1 y2 y10"),
        ("a..y2", "y1 a z y2 b", "a z y2"),
        ("y8..y11", None, "y8 y9 y10 y11"),
        ("y08..y10", None, "y08 y09 y10"),
    ],
)
def test_ranges(text, columns, items):
    model = mnlfa.lower(f"f =~ {text}", columns and columns.split())
    assert [item.name for item in model.items] == items.split()


def test_a_description_stands_in_for_data(survey):
    text = "f =~ x1 + x2 + u1; f ~ site*age"
    described = mnlfa.lower(text, {"x1": None, "x2": None, "u1": [0, 1], "site": ["A", "B", "C"], "age": None})
    assert described == mnlfa.lower(text, survey)
    with pytest.raises(mnlfa.DataError, match="no values to learn from"):
        mnlfa.lower("x1 ~ center(age)", ["x1", "age"])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("center(age)", lambda d: d.age - d.age.mean()),
        ("center(age, 15)", lambda d: d.age - 15),
        ("scale(age)", lambda d: (d.age - d.age.mean()) / d.age.std()),
        ("scale(age, 15, 1.7)", lambda d: (d.age - 15) / 1.7),
        ("center(log(age))^2:male", lambda d: (np.log(d.age) - np.log(d.age).mean()) ** 2 * d.male),
        ("I(age*site[B] - 1)", lambda d: d.age * (d.site == "B") - 1),
    ],
)
def test_closed_forms(survey, term, expected):
    np.testing.assert_allclose(design(mnlfa.lower(f"x1 ~ {term}", survey), survey)[0], expected(survey))


def test_a_spline_is_the_natural_one_through_its_quantiles(survey):
    model = mnlfa.lower("x1 ~ spline(age, 4)", survey)
    knots = np.quantile(survey.age, np.linspace(0, 1, 5))
    natural = CubicSpline(knots, np.eye(5)[:, 1:], bc_type="natural")
    np.testing.assert_allclose(design(model, survey), natural(survey.age).T, atol=1e-10)
    for end, step in ((knots[0], -3), (knots[-1], 3)):
        beyond = design(model, survey[:1].assign(age=end + step))[:, 0]
        np.testing.assert_allclose(beyond, natural(end) + step * natural(end, 1), atol=1e-9)


@pytest.mark.parametrize(
    "term", ["center(age)", "scale(x2)^2:site", "spline(age, 3)*male", "I(center(age) + scale(center(age)))"]
)
def test_what_a_term_learns_is_kept_and_can_be_written_out(survey, term):
    model = mnlfa.lower(f"x1 ~ {term}", survey)
    written = mnlfa.lower("x1 ~ " + " + ".join(term.written for term in model.terms), survey[:12])
    for learned in (model, written):
        np.testing.assert_allclose(design(learned, survey[:12]), design(model, survey)[:, :12], atol=1e-12)


def test_a_term_learns_only_from_the_rows_in_use(survey):
    model = mnlfa.lower("x1 ~ center(age)", survey.assign(x1=survey.x1.where(survey.male == 1)))
    assert design(model, survey[survey.male == 1]).mean() == pytest.approx(0)
