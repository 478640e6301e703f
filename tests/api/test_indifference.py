"""Every analysis, crossed with each thing that must not matter."""

import functools

import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

ITEMS = [f"y{k}" for k in range(1, 7)]
FACTOR = "f =~ y1 + y2 + y3 + y4 + y5 + y6"
SPELLINGS = {
    "item order": ("f =~ y3 + y6 + y1 + y5 + y2 + y4", {}),
    "std_lv": (FACTOR, {"std_lv": True}),
    "scale by hand": ("f =~ NA*y1 + y2..y6; f ~~ 9*f", {}),
    "labels": ("f =~ y1 + a*y2 + b*y3 + y4..y6; f ~~ v*f; ratio := a/b", {}),
    "reference level": (FACTOR, {"reference": {"site": "C"}}),
}


@functools.cache
def people(ordinal):
    """y2 has intercept DIF at the first site, and y5 loading DIF by age."""
    rng, site = np.random.default_rng(5), np.arange(1200) % 3
    age = rng.normal(size=1200)
    trait = 0.3 * site + 0.2 * age + rng.normal(size=1200)
    items = trait[:, None] * [0.8, 0.7, 0.9, 0.6, 0.8, 0.7] + 0.6 * rng.normal(size=(1200, 6))
    items[:, 1] += 0.6 * (site == 0)
    items[:, 4] += 0.3 * age * trait
    frame = pd.DataFrame(np.digitize(items, [-0.3, 0.8]) if ordinal else items, columns=ITEMS)
    return frame.assign(site=np.array(list("ABC"))[site], age=age.round(), w=rng.integers(1, 3, 1200) + 2 * (site == 2))


def adjusted(model, data, **options):
    return mnlfa.fit(f"{model}\nf + var(f) + y2 + y5 ~ site + center(age); loading(y5) ~ center(age)", data, **options)


def standard_scores(model, data, **options):
    scores = adjusted(model, data, **options).scores(people("ordinal" in options)[:50])["f"]
    return (scores - scores.mean()) / scores.std()


def item_tests(model, data, **options):
    tests = mnlfa.dif(model, data, by="site,age", follow_ups=False, **options)
    assert set(tests.flagged) == {"y2", "y5"}
    return tests.items["chisq"].sort_index() / 100


def searched(model, data, **options):
    found = mnlfa.search(model, data, by="site,age", **options)
    assert {"y2", "y5"}.isdisjoint(found.anchors)
    return [found.fit.loglik, found.fit.n_parameters]


def selection(model, data, **options):
    result = mnlfa.classify(adjusted(model, data, **options), "site", select=0.25, reference_group="A", level=None)
    return result.fitted.sort_index()[["proportion_selected", "sensitivity", "specificity"]]


def sizes(model, data, **options):
    table = adjusted(model, data, **options).effect_sizes().set_index(["name", "contrast"]).sort_index()
    return table.xs("age", level="contrast")[["unsigned", "d_macs"]]


ANALYSES = {
    "fit": lambda *arguments, **options: [adjusted(*arguments, **options).loglik],
    "invariance by groups": lambda *arguments, **options: mnlfa.invariance(*arguments, "site", **options).table.loglik,
    "invariance by age": lambda *arguments, **options: mnlfa.invariance(*arguments, "age", **options).table.loglik,
    "dif": item_tests,
    "search": searched,
    "lasso": functools.partial(searched, penalty="lasso"),
    "mcp": functools.partial(searched, penalty="mcp"),
    "group lasso": functools.partial(searched, penalty="group"),
    "scores": standard_scores,
    "effect sizes": sizes,
    "classify": selection,
}


@functools.cache
def plain(analysis, ordinal):
    return np.asarray(ANALYSES[analysis](FACTOR, people(ordinal), **{"ordinal": ITEMS} if ordinal else {}))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("analysis", ANALYSES)
def test_continuous_items(analysis, spelling):
    model, options = SPELLINGS[spelling]
    assert np.asarray(ANALYSES[analysis](model, people(False), **options)) == pytest.approx(
        plain(analysis, False), abs=5e-3
    )


@pytest.mark.parametrize("analysis", ["fit", "invariance by groups", "dif", "mcp", "scores", "classify"])
def test_ordinal_items_with_everything_changed_at_once(analysis):
    options = {"std_lv": True, "reference": {"site": "C"}, "ordinal": ITEMS}
    found = ANALYSES[analysis]("f =~ y3 + a*y6 + y1 + y5 + y2 + y4", people(True), **options)
    assert np.asarray(found) == pytest.approx(plain(analysis, True), abs=0.02)


@pytest.mark.parametrize("analysis", ["scores", "effect sizes", "classify", "fit", "invariance by age"])
def test_weights_are_repeated_rows(analysis):
    data = people(False)
    weighted, repeated = ANALYSES[analysis](FACTOR, data, weights="w"), ANALYSES[analysis](FACTOR, repeat(data))
    scale = data.w.mean() if analysis.startswith(("fit", "invariance")) else 1
    assert scale * np.asarray(weighted) == pytest.approx(np.asarray(repeated), abs=5e-3)


@pytest.mark.parametrize("analysis", ["dif", "search", "mcp"])
def test_weights_and_repeated_rows_size_the_same_dif(analysis):
    """Their tests differ, as repeated rows claim to be more people."""
    data, found = people(False), []
    for rows, options in ((data, {"weights": "w"}), (repeat(data), {})):
        if analysis == "dif":
            effects = mnlfa.dif(FACTOR, rows, by="site,age", anchors="y1,y3", follow_ups=False, **options).effects
        else:
            how = {"penalty": "mcp"} if analysis == "mcp" else {"alpha": 1e-5}
            effects = mnlfa.search(FACTOR, rows, by="site,age", **how, **options).fit.effect_sizes()
        found.append(effects.set_index(["name", "contrast"]).loc[[("y2", "site[C]"), ("y5", "age")], "d_macs"].tolist())
    assert found[0] == pytest.approx(found[1], abs=0.02)


def repeat(data):
    return data.loc[data.index.repeat(data.w)].reset_index(drop=True)


def test_weights_count_between_groups():
    data, model = people(False), FACTOR + "; @group site; @equal loadings intercepts; @partial y2~1"
    fits = mnlfa.fit(model, data, weights="w"), mnlfa.fit(model, repeat(data))
    weighted, repeated = (mnlfa.classify(fit, select=0.25, level=None) for fit in fits)
    assert weighted.groups["mixing"].tolist() == pytest.approx((data.groupby("site").w.sum() / data.w.sum()).tolist())
    assert weighted.fitted.proportion_selected.tolist() == pytest.approx(
        repeated.fitted.proportion_selected.tolist(), abs=0.005
    )
    weighted, repeated = (fit.score_shifts().mean_change.tolist() for fit in fits)
    assert weighted == pytest.approx(repeated, abs=0.005)


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "spline(x, 3)"])
def test_terms_learn_from_the_weighted_rows(term):
    data = people(False).assign(x=np.random.default_rng(1).normal(size=1200))
    data["w"] = 1 + 4 * (data.x > 0)

    def learned(rows, **options):
        written = mnlfa.lower(f"{FACTOR}; f ~ {term}", rows, **options).terms[0].written
        return [float(part.removeprefix("knots=c(").rstrip(")")) for part in written.replace(")[1]", "").split(",")[1:]]

    assert learned(data, weights="w") == pytest.approx(learned(repeat(data)), abs=0.01)
    assert learned(data.assign(w=3), weights="w") == pytest.approx(learned(data), abs=1e-9)
