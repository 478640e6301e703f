import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import proclimits
import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.compiler import memory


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
def test_the_estimate_is_near_what_a_fit_takes(monkeypatch):
    needs = []
    monkeypatch.setattr(memory, "require", lambda each: needs.append(sum(each.values())))
    text, data = wide(4, 200, 400)
    mnlfa.fit(text, data)
    tracemalloc.start()
    mnlfa.fit(text, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.6 < max(needs) / peak < 1.6


def test_compact_rows_give_the_same_results(adolescents, monkeypatch):
    text, data = "f =~ DS1 + DS2 + DS3 + DS8; f + DS2 ~ age", adolescents[:1000].copy()
    data["DS3"] = data["DS3"].where(data.index % 7 > 0)
    plain = mnlfa.fit(text, data, cluster="school")
    scores = plain.scores()
    monkeypatch.setattr("mnlfa_lang.data.sample.LARGE", 10)
    compact = mnlfa.fit(text, data, cluster="school")
    assert compact._fitted.likelihood.sample.responses.itemsize == 4
    assert plain.scores().equals(scores)
    assert compact._record.fingerprint == plain._record.fingerprint
    assert compact.program.loglik(plain.vector) == pytest.approx(plain.loglik, abs=1e-3)
    for table in (lambda fit: fit.parameters, lambda fit: fit.scores(), lambda fit: fit.residuals("age")):
        pd.testing.assert_frame_equal(table(compact), table(plain), atol=1e-4)
