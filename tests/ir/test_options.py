import pytest

import mnlfa_lang as mnlfa

MODEL = "f =~ o1 + o2 + o3; f ~ site + grade\n"


@pytest.mark.parametrize(
    ("directives", "keywords"),
    [
        ("@std_lv", {"std_lv": True}),
        ("@ordinal o1..o3; @link probit", {"ordinal": "o1..o3", "link": "probit"}),
        ("@gpcm o1 o2", {"gpcm": ["o1", "o2"]}),
        ("@censored o1 lower=1 upper=4", {"censored": {"o1": {"lower": 1, "upper": 4}}}),
        ("@levels site C B A", {"levels": {"site": ["C", "B", "A"]}}),
        ("@categorical grade; @reference grade 8", {"categorical": "grade", "reference": {"grade": 8}}),
        ("@missing -999 4", {"missing": [-999, 4]}),
        ("@group male; @equal loadings; @partial f=~o2", {"group": "male", "equal": "loadings", "partial": ["f=~o2"]}),
        ("@cluster often; @weights age; @id `my score`", {"cluster": "often", "weights": "age", "id": "my score"}),
        ("@nodes 7; @correlations positive", {"nodes": 7, "correlations": "positive"}),
    ],
)
def test_a_keyword_is_a_directive(survey, directives, keywords):
    written, passed = mnlfa.lower(MODEL + directives, survey), mnlfa.lower(MODEL, survey, **keywords)
    assert (written.options, written.items, written.parameters) == (passed.options, passed.items, passed.parameters)
    plain = mnlfa.lower(MODEL, survey)
    assert (written.options, written.items) != (plain.options, plain.items)


def test_a_keyword_overrides_a_directive(survey):
    text = MODEL + "@std_lv; @ordinal o1 o2; @reference site B; @reference grade 9"
    model = mnlfa.lower(text, survey, std_lv=False, gpcm="o1", reference={"site": "C"})
    assert not model.options.std_lv
    assert [item.family for item in model.items] == ["gpcm", "ordinal", "continuous"]
    assert [covariate.levels[0] for covariate in model.covariates] == ["C", "9"]


@pytest.mark.parametrize("keywords", [{"stdlv": True}, {"link": "logistic"}, {"std_lv": "maybe"}, {"nodes": 0}])
def test_a_bad_keyword(survey, keywords):
    with pytest.raises(mnlfa.OptionError, match=next(iter(keywords))):
        mnlfa.lower(MODEL, survey, **keywords)


@pytest.mark.parametrize("keywords", [{"se": "robust"}, {"cluster": "often"}, {"weights": "age"}])
def test_what_implies_robust_errors(survey, keywords):
    assert mnlfa.lower(MODEL, survey, **keywords).options.robust


def test_data_are_relative_to_the_model_file(tmp_path):
    (tmp_path / "scores.dat").write_text("1 2.5 3\n2 3.5 -9\n4 1.5 5\n5 1 4\n")
    (tmp_path / "model.mnl").write_text('@data "scores.dat"\n@names y1..y3\n@missing -9\nf =~ y1..y3')
    assert mnlfa.lower(tmp_path / "model.mnl").n_free == 9
