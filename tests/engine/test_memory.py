import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import proclimits
import pytest

import mnlfa_lang as mnlfa


def wide(n_items, n_covariates, n_rows):
    rng = np.random.default_rng(0)
    items = rng.normal(size=(n_rows, 1)) + rng.normal(size=(n_rows, n_items))
    names = [f"y{at + 1}" for at in range(n_items)] + [f"x{at + 1}" for at in range(n_covariates)]
    data = pd.DataFrame(np.hstack([items, rng.normal(size=(n_rows, n_covariates))]), columns=names)
    return f"f =~ y1..y{n_items}; f ~ x1..x{n_covariates}", data


def test_a_fit_beyond_any_machine_is_refused_before_anything_compiles(compilations):
    with pytest.raises(mnlfa.ModelError, match=r"needs about [\d,]{5,}\.\d GB of memory") as caught:
        mnlfa.fit(*wide(600, 500, 30))
    assert "fewer terms" in caught.value.remedy
    assert not compilations


@pytest.mark.parametrize(("shape", "remedy"), [((100, 30, 200), "levels or items"), ((4, 40, 150_000), "fewer rows")])
def test_a_containers_limit_counts(monkeypatch, shape, remedy):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=2e8))
    with pytest.raises(mnlfa.ModelError, match=r"0\.2 GB is available") as caught:
        mnlfa.fit(*wide(*shape))
    assert remedy in caught.value.remedy


@pytest.mark.cpu
def test_a_fit_is_refused_far_below_the_memory_that_it_takes_and_runs_well_above(monkeypatch):
    text, data = wide(30, 60, 150)
    tracemalloc.start()
    mnlfa.fit(text, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=2 * peak))
    assert mnlfa.fit(text, data).converged
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=peak / 2))
    with pytest.raises(mnlfa.ModelError, match="GB of memory"):
        mnlfa.fit(text, data)


def test_compact_rows_give_the_same_results(adolescents):
    """From 100,000 rows, categories are kept in single precision. Copies of the rows change no estimate or score."""
    text, data = "f =~ DS1 + DS2 + DS3 + DS8; f + DS2 ~ age", adolescents[:1000].copy()
    data["DS3"] = data["DS3"].where(data.index % 7 > 0)
    plain, compact = (mnlfa.fit(text, each, cluster="school") for each in (data, pd.concat([data] * 101)))
    assert compact.record.fitted.likelihood.sample.responses.itemsize == 4
    assert compact.program.loglik(plain.vector) / 101 == pytest.approx(plain.loglik, abs=1e-3)
    for table in (lambda fit: fit.parameters[["est", "se"]], lambda fit: fit.scores()[:1000]):
        pd.testing.assert_frame_equal(table(compact), table(plain), atol=1e-4)
    np.testing.assert_allclose(*(fit.residuals("age").query("other.isna()")["observed"] for fit in (compact, plain)))


@pytest.mark.parametrize(
    ("n_items", "by", "anchors"), [(20, "site", "rank"), (20, "site", "alignment"), (300, "x", None)]
)
def test_dif_of_more_levels_or_items_than_memory_holds_is_refused(monkeypatch, compilations, n_items, by, anchors):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=4e8))
    data = wide(n_items, 0, 1200)[1].assign(site=np.arange(1200) % 60, x=np.arange(1200) % 2)
    with pytest.raises(mnlfa.ModelError, match="GB of memory") as caught:
        mnlfa.dif(f"f =~ y1..y{n_items}", data.assign(site=data["site"].map("s{}".format)), by, anchors)
    assert "one at a time" in caught.value.remedy and not compilations
