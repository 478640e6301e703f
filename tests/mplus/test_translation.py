"""Mplus input becomes Mplus's model: its defaults, lists, labels and groups, or an error that names what it lacks."""

import random
import time

import pytest
from studies import fuzz_mplus

import mnlfa_lang as mnlfa
from mnlfa_lang.ir.mplus.translation import translate

DATA = fuzz_mplus.survey()
NAMES = "VARIABLE: NAMES = y1-y6 x1 x2 u1-u3 c1 c2 t1-t3 w g cl;\nUSEVARIABLES = "
GROUPS = "GROUPING = g (3 = c 1 = a 2 = b);"
ML = "ANALYSIS: ESTIMATOR = ML;"
TWO_LEVEL = "CLUSTER = cl; ANALYSIS: TYPE = TWOLEVEL RANDOM; MODEL: %WITHIN%"


def lowered(text):
    return mnlfa.lower(translate(NAMES + text), DATA)


def statements(text):
    return [line for line in translate(NAMES + text).source.text.splitlines() if line and line[0] not in "@#"]


def free(text, kind):
    return {row.name for row in lowered(text).parameters if row.slot and row.slot.kind == kind and row.value is None}


def ties(text):
    rows = [row for row in lowered(text).parameters if row.free is not None]
    sets = {frozenset(row.name for row in rows if row.free == number) for number in {row.free for row in rows}}
    return {each for each in sets if len(each) > 1}


# Each count is worked out from the defaults that Mplus documents.
COUNTS = {
    "regression": ("y1 x1 x2; MODEL: y1 ON x1 x2;", 4),
    "censored": (f"y1 x1; CENSORED = y1 (b); {ML} MODEL: y1 ON x1;", 3),
    "ordered logit": (f"u1 x1; CATEGORICAL = u1; {ML} MODEL: u1 ON x1;", 3),
    "multinomial": ("u1 x1 x2; NOMINAL = u1; MODEL: u1 ON x1 x2;", 6),
    "one category's slope": ("u1 x1; NOMINAL = u1; MODEL: u1#2 ON x1;", 3),
    "counts": ("c1 c2 x1; COUNT = c1 c2 (nb); MODEL: c1 c2 ON x1;", 5),
    "random coefficient": ("y1 x1 x2; ANALYSIS: TYPE = RANDOM; MODEL: s | y1 ON x1; s WITH y1; y1 s ON x2;", 7),
    "a predictor with a variance": ("y1 x1 x2; MODEL: y1 ON x1 x2; x1;", 6),
    "two of them": ("y1 x1 x2; MODEL: y1 ON x1 x2; x1 x2;", 9),
    "a variable in no statement": ("y1-y4; MODEL: f BY y1-y3;", 11),
    "no model": ("y1 y2;", 4),
    "two-valued but continuous": ("y1 y2 d; DEFINE: d = x1 > 0; MODEL: f BY y1 y2 d;", 9),
    "a single indicator": ("y1 y2; MODEL: f BY y1; y2 ON f;", 6),
    "the marker mentioned again": ("y1-y3; MODEL: f BY y1-y3; f BY y1; f@1;", 9),
    "the last mention": ("y1-y3; MODEL: f BY y1-y3*0.5 y2@1;", 9),
    "second order": ("y1-y6; MODEL: a BY y1 y2; b BY y3 y4; c BY y5 y6; h BY a-c;", 21),
    "a squared factor": ("y1-y4; ANALYSIS: TYPE = RANDOM; MODEL: f BY y1-y4; ff | f XWITH f; y1-y4 ON ff;", 16),
    "partial credit": (f"u1-u3; CATEGORICAL = u1-u3 (gpcm); {ML} MODEL: f BY u1-u3*; f@1;", 9),
    "groups": (f"y1-y3; {GROUPS} MODEL: f BY y1-y3;", 19),
    "groups without means": (f"y1-y3; {GROUPS} ANALYSIS: MODEL = NOMEAN; INFO = EXP; MODEL: f BY y1-y3;", 23),
    "groups of ordinal items": (f"u1-u3; CATEGORICAL = u1-u3; {GROUPS} {ML} MODEL: f BY u1-u3; MODEL b: [u2$1];", 14),
    "growth": ("y1-y4; MODEL: i s | y1@0 y2@1 y3@2 y4@3;", 9),
    "free times": ("y1-y4; MODEL: i s | y1@0 y2@1 y3*2 y4;", 11),
    "quadratic": ("y1-y4; MODEL: i s q | y1@0 y2@1 y3@2 y4@3;", 13),
    "piecewise": ("y1-y5; MODEL: i a | y1@0 y2@1 y3@2 y4@2 y5@2; i b | y1@0 y2@0 y3@0 y4@1 y5@2;", 14),
    "a slope without variance": ("y1-y4; MODEL: i s | y1@0 y2@1 y3@2 y4@3; s@0;", 7),
    "ordinal growth": (f"u1-u3; CATEGORICAL = u1-u3; {ML} MODEL: i s | u1@0 u2@1 u3@2;", 6),
    "with a threshold let go": (f"u1-u3; CATEGORICAL = u1-u3; {ML} MODEL: i s | u1@0 u2@1 u3@2; [u3$2];", 7),
    "growth in groups": (f"y1-y4; {GROUPS} MODEL: i s | y1@0 y2@1 y3@2 y4@3;", 27),
    "individual times": (
        "y1-y3 x1; TSCORES = t1-t3; ANALYSIS: TYPE = RANDOM; MODEL: i s | y1-y3 AT t1-t3; i s ON x1;",
        10,
    ),
    "two parts": (
        f"b1 b2 k1 k2; CATEGORICAL = b1 b2; DATA TWOPART: NAMES = y1 y2; BINARY = b1-b2; CONTINUOUS = k1-k2; {ML}"
        "MODEL: iu | b1-b2@1; iy | k1-k2@1;",
        7,
    ),
    "random intercept": (f"y1 x1 w; WITHIN = x1; BETWEEN = w; {TWO_LEVEL} y1 ON x1; %BETWEEN% y1 ON w;", 5),
    "random slope": (
        f"y1 x1 w; WITHIN = x1; BETWEEN = w; {TWO_LEVEL} s | y1 ON x1; %BETWEEN% y1 s ON w; y1 WITH s;",
        8,
    ),
    "latent covariate": (
        f"y1 x1 w; BETWEEN = w; {TWO_LEVEL} y1 ON x1; %BETWEEN% y1 ON w x1; DEFINE: CENTER = x1 (GRANDMEAN);",
        6 + 4,  # with the covariate's own
    ),
    "random slopes in a path model": (
        f"y1 y2 x1 w; WITHIN = x1; BETWEEN = w; {TWO_LEVEL} a | y2 ON y1; b | y1 ON x1; %BETWEEN% y1 y2 a b ON w;",
        14,
    ),
    "two-level factor": (f"y1-y3; {TWO_LEVEL} fw BY y1-y3; %BETWEEN% fb BY y1-y3;", 15),
    "of ordinal items": (f"u1-u3; CATEGORICAL = u1-u3; {TWO_LEVEL} fw BY u1-u3; %BETWEEN% fb BY u1-u3;", 12),
    "in groups": (f"y1-y3; {GROUPS} {TWO_LEVEL} fw BY y1-y3; %BETWEEN% fb BY y1-y3;", 33),
    "two-level growth": (
        f"y1-y3; {TWO_LEVEL} iw sw | y1@0 y2@1 y3@2; y1-y3 (1); %BETWEEN% ib sb | y1@0 y2@1 y3@2; y1-y3@0;",
        9,
    ),
    "a factor's random slopes": (
        f"y1-y3 x1 x2 w; WITHIN = x1 x2; BETWEEN = w; {TWO_LEVEL} fw BY y1-y3; s1 | fw ON x1; s2 | fw ON x2;"
        "%BETWEEN% fb BY y1-y3; y1-y3@0; fb s1 s2 ON w;",
        19,
    ),
}


@pytest.mark.parametrize("name", COUNTS)
def test_a_model_has_mpluss_number_of_parameters(name):
    text, count = COUNTS[name]
    assert lowered(text).n_free == count


@pytest.mark.parametrize(
    ("text", "covariances"),
    [
        ("y1-y3 x1; MODEL: y1 y2 ON x1; y3 ON y1;", {"y2~~y3"}),
        ("y1-y4 x1; MODEL: f BY y1-y3; f y4 ON x1;", {"f~~y4"}),
        ("y1-y6 x1; MODEL: f BY y1-y3; h BY y4-y6; f ON x1;", set()),  # lavaan's and ours would covary
        ("y1-y6; ANALYSIS: MODEL = NOCOV; MODEL: f BY y1-y3; h BY y4-y6; y1 WITH y4;", {"y1~~y4"}),
        (f"y1 u1 x1; CATEGORICAL = u1; {ML} MODEL: y1 u1 ON x1;", set()),
        ("y1-y3; MODEL: y1-y3 WITH y1-y3;", {"y1~~y2", "y1~~y3", "y2~~y3"}),
        ("y1-y4; MODEL: y1 y2 PWITH y3 y4;", {"y1~~y3", "y2~~y4"}),
    ],
)
def test_what_covaries(text, covariances):
    assert free(text, "covariance") == covariances


def test_a_list_goes_by_the_order_of_usevariables():
    assert free("y1 x1 y2 y3; MODEL: f BY y1-y3;", "loading") == {"f=~x1", "f=~y2", "f=~y3"}


def test_a_label_is_for_the_variables_on_its_line():
    assert ties("y1-y5; MODEL: f BY y1 y2\ny3 y4 (a)\ny5;") == {frozenset({"f=~y3", "f=~y4"})}
    assert ties("y1-y4; MODEL: f BY y1 y2 (1-2); h BY y3 y4 (1-2);") == {frozenset({"f=~y2", "h=~y4"})}


def test_a_list_of_labels_runs_along_each_left_variable():
    model = lowered("y1 y2 x1 x2; MODEL: y1-y2 ON x1-x2 (p1-p4); MODEL TEST: 0 = p2 - p3;")
    assert {row.labels[0]: row.name for row in model.parameters if row.labels} == {"p2": "y1~x2", "p3": "y2~x1"}


def test_a_groups_section_frees_only_its_own_parameter():
    found = ties(f"y1-y3 x1; {GROUPS} MODEL: f BY y1-y3; f ON x1 (b); MODEL c: f BY y2; [y3@1];")
    assert found == {
        frozenset(f"{name}[{group}]" for group in groups)
        for name, groups in {
            "f=~y2": "ab",
            "f=~y3": "abc",
            "y1~1": "abc",
            "y2~1": "abc",
            "y3~1": "ab",
            "f~x1": "abc",
        }.items()
    }


def test_any_spelling_gives_the_same_model():
    tidy = "VARIABLE: NAMES = y1-y3 x; CATEGORICAL = y1-y3;\nANALYSIS: ESTIMATOR = ML;\nMODEL: f BY y1-y3; f ON x;"
    untidy = """title: model: one; of many\r
        anal: esti is ml; proc 4;; integration = montecarlo(500) ! a note; with a semicolon
        !* a block
        f on y1; *!
        Model:\tf by Y1, y2
          Y3*.5 ;; F ON X
        Variables: name are y1-y3, x; cate y1 - y3; auxiliary = ;"""
    assert translate(untidy).source.text.split("\n", 1)[1] == translate(tidy).source.text


MODERATED = "y1-y6; CONSTRAINT = x1 x2; MODEL: f BY y1-y3* (l1-l3); h BY y4-y6*; f (vf); h@1; f WITH h (c);"
NEW = "MODEL CONSTRAINT: NEW (a*0 b z0 z1 k1-k3*1 d1-d3);"


@pytest.mark.parametrize(
    "correlation",
    ["TANH(z0 + z1*x2)", "(EXP(2*(z0 + z1*x2)) - 1)/(EXP(2*(z0 + z1*x2)) + 1)", "(1 - 2/(EXP(z0 + x2*z1) + 1))"],
)
def test_linear_constraints_become_terms(correlation):
    text = f"{MODERATED} {NEW} vf = EXP(a*x1)*EXP(b*x1*x2); c = SQRT(vf)*{correlation}; DO (2, 3) l# = k# + d#*x1**2;"
    assert statements(text)[2:] == ["loading(y2 + y3) ~ x1^2", "var(f) ~ x1 + x1:x2", "cor(f, h) ~ x2"]


@pytest.mark.parametrize(
    "equation",
    [
        "vf = 1 + a*x1",
        "l2 = k2**2 + a*x1",
        "l2 = k2 + a*ABS(x1)",
        "l2 = k2*(1 + a*x1)",
        "c = a + b*x1",
        "l2 = k2 + a*x1 + b*(x1 - 50 + SQRT((x1 - 50)**2))",
        "vf = EXP(a*x1 + b/(1 + EXP(50 - x1)))",
    ],
)
def test_any_other_stays_a_formula(equation):
    model = lowered(f"{MODERATED} {NEW} {equation};")
    assert equation.split()[0] in {formula.name for formula in model.formulas} and not model.terms


def test_fixed_coefficients_become_fixed_terms():
    text = f"{MODERATED} f WITH h@0; {NEW} vf = 2*EXP(0.25*x1 + 0); l2 = 1.3 - .07*x1*x2 + a*x2;"
    assert {"loading(y2) ~ x2 + -0.07*x1:x2", "var(f) ~ 0.25*x1", "f ~~ 2*f + 0*h"} <= set(statements(text))
    assert "1.3*y2" in statements(text)[0]


def test_a_shared_coefficient_stays_shared():
    text = f"{MODERATED} {NEW} l2 = k2 + a*x1; l3 = k3 + a*x1;"
    assert ties(text) == {frozenset({"loading(f,y2)~x1", "loading(f,y3)~x1"})}
    doubled = lowered(text.replace("k3 + a", "k3 + 2*a"))
    assert [each.name for each in doubled.formulas] == ["l3"] and doubled.n_free == lowered(text).n_free


def test_equations_define_or_constrain():
    model = lowered(
        "y1 y2 x1 x2; MODEL: y1 y2 ON x1 x2 (p1-p4); MODEL CONSTRAINT: NEW (d r e); d = p1 - p2; d = 0; p3 = r*p4;"
        "0 = p4 - e**2; p1 > 0; PLOT (line); LOOP (x, 0, 1, 0.1); line = p1*x;"
    )
    assert [each.name for each in model.definitions] == ["d"] and model.n_free == 9
    assert [each.equality for each in model.constraints] == [True, False]  # and p1 = p2 is a tie


def test_indirect_effects_follow_every_path():
    text = "y1-y3 x1; MODEL: y1 y2 ON x1; y2 ON y1@2; y3 ON y1 y2 x1; MODEL INDIRECT: y3 IND x1; y3 VIA y2 x1;"
    assert [line for line in statements(text) if ":=" in line and ("total" in line or "via" in line)] == [
        "x1_y3_total := x1_y3 + x1_y1*y1_y3 + x1_y2*y2_y3 + x1_y1*(2)*y2_y3",
        "x1_y3_via_y2 := x1_y2*y2_y3 + x1_y1*(2)*y2_y3",
    ]


def test_a_row_that_lacks_a_covariate_is_left_out_whatever_it_answered():
    text = "y1 y2 x1; MISSING = ALL (9); MODEL: y1 ON x1; y2 ON y1;"
    assert lowered(text).options.complete == ("x1",)
    assert lowered(f"{text} DATA: LISTWISE = ON;").options.complete == ("y1", "y2", "x1")


def test_the_design_and_the_estimator_set_the_errors():
    options = lowered("y1 x1; STRAT = g; CLUSTER = cl; WEIGHT = t1; ANALYSIS: TYPE = COMPLEX; MODEL: y1 ON x1;").options
    assert (options.strata, options.cluster, options.weights) == ("g", "cl", "t1")
    text = translate(
        NAMES + "y1; WEIGHT = w; REPWEIGHTS = t1-t3; ANALYSIS: TYPE = COMPLEX; REPSE = FAY (.5);"
    ).source.text
    assert "@replicate_weights t1..t3 method=fay rho=0.5" in text
    assert not lowered("y1;").options.robust and lowered("c1; COUNT = c1;").options.robust


REFUSED = {
    "WLSMV": "u1; CATEGORICAL = u1;",
    "ESTIMATOR = WLSMV": "u1; CATEGORICAL = u1; ANALYSIS: ESTIMATOR = WLSMV;",
    "censored variables is WLSMV": "y1; CENSORED = y1 (a);",
    "BAYES": "y1; ANALYSIS: ESTIMATOR = BAYES;",
    "mixtures": "y1; CLASSES = c (2); ANALYSIS: TYPE = MIXTURE;",
    "exploratory": "y1-y6; MODEL: f1-f2 BY y1-y6 (*1);",
    "TYPE = EFA": "y1-y6; ANALYSIS: TYPE = EFA 1 2;",
    "inflated": "c1; COUNT = c1 (i);",
    "guessing": f"u1; CATEGORICAL = u1 (3pl); {ML}",
    "survival": "y1; SURVIVAL = y1;",
    "scale factors": f"u1; CATEGORICAL = u1; {ML} MODEL: {{u1@1}};",
    "no WITH": f"u1 u2; CATEGORICAL = u1 u2; {ML} MODEL: u1 WITH u2;",
    "lagged": "y1; MODEL: y1 ON y1&1;",
    "more than two levels": "y1; ANALYSIS: TYPE = THREELEVEL;",
    "random slope on a factor": f"y1-y4; {TWO_LEVEL} f BY y1-y3; s | y4 ON f;",
    "both levels": f"y1 x1; {TWO_LEVEL} s* | y1 ON x1;",
    "latent covariate": f"y1 x1; {TWO_LEVEL} s | y1 ON x1; %BETWEEN% y1 ON x1;",
    "y1 is at both levels": f"y1; {TWO_LEVEL} [y1];",
    "summary data": "y1; DATA: TYPE = COVARIANCE;",
    "frequency weights": "y1; FREQWEIGHT = w;",
    "AUXILIARY": "y1; AUXILIARY = (m) x1;",
    "reshaping": "y1; DATA WIDETOLONG: WIDE = y1-y3;",
    "invariance": f"y1; {GROUPS} ANALYSIS: MODEL = CONFIGURAL METRIC;",
    "starting value": "y1; MODEL: y1@;",
    "no option WEIGTH": "y1; WEIGTH = w;",
    "run together": "y1; ANALYSIS: PROCESSORS = 4\nLINK = PROBIT;",
    "no command MODLE": "y1;\nMODLE: y1;",
    "unexpected `ON`": "y1-y3 x1; MODEL: f BY y1-y3\nf ON x1;",
    "3 labels for 4": "y1-y4; MODEL: f BY y1-y4 (a2-a4);",
    "no free parameter has the label a": "y1-y3; MODEL: f BY y1 (a)\ny2 y3; MODEL CONSTRAINT: a = 2;",
    "y4 is not in USEVARIABLES": "y1-y3; MODEL: f BY y1-y4;",
    "not a label in GROUPING": f"y1; {GROUPS} MODEL d: y1;",
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_fitted_is_refused_by_name(words):
    with pytest.raises(mnlfa.MnlfaError, match=words) as raised:
        translate(NAMES + REFUSED[words])
    assert raised.value.remedy and raised.value.span.line > 1


@pytest.mark.parametrize("setting", ["@1", ""])
def test_a_later_stages_error_points_into_the_input(setting):
    with pytest.raises(mnlfa.ModelError, match="u1 has no t5") as raised:
        lowered(f"u1-u3; CATEGORICAL = u1-u3; {ML}\nMODEL: f BY u1-u3;\n[u1$1@0\n   u1$5{setting}];")
    assert (raised.value.span.line, raised.value.span.column) == (5, 4) and f"   u1$5{setting}];" in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        "VARIABLE: NAMES = y1-y999999;",
        "VARIABLE: NAMES = y1-y2000; MODEL: y1-y2000 WITH y1-y2000;",
        "VARIABLE: NAMES = y1-y900 x; MODEL: y1-y900 ON x;",
        "VARIABLE: NAMES = y; MODEL: DO ($, 1, 99999) DO (#, 1, 99999) y;",
        "VARIABLE: NAMES = y; DEFINE: y = " + "(" * 5000 + "y" + ")" * 5000,
        "VARIABLE: NAMES = y; DEFINE: y = " + "-" * 5000 + "y",
        "VARIABLE: NAMES = y; MODEL: y (a0); MODEL CONSTRAINT: NEW (a1-a60);"
        + "".join(f"a{k + 1} = a{k}*SIN(a{k});" for k in range(60)),
        "VARIABLE: NAMES = y1-y40; MODEL:"
        + "".join(f"y{k + 1} ON y1-y{k};" for k in range(1, 40))
        + "MODEL INDIRECT: y40 IND y1;",
        "!" * 200_001,
        "VARIABLE: NAMES = a1-a2000 b1-b2000;",
    ],
    ids=[
        "list",
        "pairs",
        "defaults",
        "loops",
        "parentheses",
        "signs",
        "definitions",
        "paths",
        "characters",
        "variables",
    ],
)
def test_a_short_input_cannot_ask_for_much_work(text):
    start = time.process_time()
    with pytest.raises(mnlfa.MnlfaError, match=r"over|deep|not a list"):
        translate(text)
    assert time.process_time() - start < 2


def test_random_inputs_lower_to_their_tables_or_raise_our_errors():
    rng = random.Random(1)
    assert sum(fuzz_mplus.exercise(fuzz_mplus.random_input(rng), DATA) for _ in range(150)) > 25


@pytest.mark.parametrize(
    "text", ["MODEL: f BY y1-y3;", "f =~ y1 + y2\nf ON x;", "i s | y1@0 y2@1;", "f =~ y1 + y2; f@1;", "[y1$1] (a);"]
)
def test_pasted_mplus_is_recognised(text):
    with pytest.raises(mnlfa.ParseError, match=r"(?s)Mplus syntax.*mnlfa convert"):
        mnlfa.parse(text)


def test_a_constraint_cannot_bring_a_within_covariate_to_the_clusters():
    model = f"y1 x1; WITHIN = x1; BETWEEN = w; CONSTRAINT = x1 w; {TWO_LEVEL} y1 ON x1; %BETWEEN% [y1] (a);"
    with pytest.raises(mnlfa.ModelError, match="x1 is not a variable at %BETWEEN%"):
        lowered(f"{model} MODEL CONSTRAINT: NEW (b); a = b*x1;")
    assert len(lowered(f"{model} MODEL CONSTRAINT: NEW (b); a = b*w;").items) == 1
