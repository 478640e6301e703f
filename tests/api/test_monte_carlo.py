import functools
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import MODEL, people

import mnlfa_lang as mnlfa

EXAMPLE = Path(__file__).parents[2] / "examples" / "kolbe_jorgensen.py"
simulate = functools.partial(people, 150)


def uniform(seed):
    return np.random.default_rng(seed).uniform()


def test_a_study_is_reproducible_and_each_replication_can_be_redone():
    def study(replications, seed):
        return mnlfa.monte_carlo(uniform, lambda u: {"u": u}, replications, seed).results

    found = study(20, 1)
    pd.testing.assert_frame_equal(found[:5], study(5, 1))
    assert list(found["u"]) == [uniform(seed) for seed in found["seed"]]
    assert len({*found["u"], *study(20, 2)["u"]}) == 40


def test_failures_are_counted_and_the_study_goes_on():
    study = mnlfa.monte_carlo(uniform, lambda u: {"ratio": 1 // round(u)}, 40, seed=1)
    assert 0 < study.n_failed == 40 - len(study.results)
    assert all(uniform(seed) < 0.5 for seed in study.failures["seed"])
    assert f"{study.n_failed} x ZeroDivisionError" in repr(study)


def test_an_untrustworthy_fit_is_a_failure():
    with pytest.warns(mnlfa.FitWarning):
        study = mnlfa.monte_carlo(simulate, lambda data: mnlfa.fit(MODEL, data, max_iterations=1), 2, seed=1)
    assert list(study.failures["reason"]) == ["not converged"] * 2
    assert study.results.empty


@pytest.mark.parametrize(
    ("analyse", "name"),
    [
        (lambda data: mnlfa.dif(MODEL, data, "g", "y5,y6"), "y1"),
        (lambda data: mnlfa.search(MODEL, data, "g"), "f=~y1"),
        (lambda data: mnlfa.fit(MODEL, data).parameters[["est"]], "f=~y1"),
    ],
)
def test_rows_keep_their_names(analyse, name):
    results = mnlfa.monte_carlo(simulate, analyse, 2, seed=1).results
    assert list(results["replication"][results["name"] == name]) == [0, 1]


@pytest.fixture(params=["threads", "dask"])
def executor(request):
    if request.param == "threads":
        with ThreadPoolExecutor(2) as pool:
            yield pool
        return
    from distributed import Client, LocalCluster

    # A process of its own shows that the work can be sent to another machine.
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield client.get_executor()


def test_an_executor_gives_the_same_study_and_bootstrap(executor):
    fit = mnlfa.fit(MODEL, simulate(1))
    analyse = functools.partial(mnlfa.dif, MODEL, by="g", anchors="rank", follow_ups=False)
    here, there = (mnlfa.monte_carlo(simulate, analyse, 4, 1, each) for each in (None, executor))
    assert len(here.results) == 16
    pd.testing.assert_frame_equal(here.results, there.results, check_exact=True)
    here, there = (fit.bootstrap(6, seed=1, executor=each) for each in (None, executor))
    pd.testing.assert_frame_equal(here.draws, there.draws, check_exact=True)


@pytest.mark.parametrize("arguments", [{"replications": 0}, {"seed": -1}, {"executor": 2}, {"analyse": MODEL}])
def test_mistakes(arguments):
    with pytest.raises(mnlfa.OptionError):
        mnlfa.monte_carlo(**{"simulate": uniform, "analyse": dict} | arguments)


def test_the_example_prints_its_tables(capsys):
    example = runpy.run_path(str(EXAMPLE))
    focal = example["draw"]("large", 50_000, 1).query("focal == 1")
    assert list(focal[["x1", "x2", "x3", "x4"]].mean()) == pytest.approx([-0.4, 0.4, -0.15, 0.65], abs=0.02)
    assert list(focal[["x1", "x3"]].var()) == pytest.approx([0.64 * 0.7 + 0.36, 0.09 * 0.7 + 0.91], abs=0.02)
    example["main"](["--replications", "2", "--methods", "lms"])
    printed = capsys.readouterr().out
    assert printed.count("###") == 3
    assert "| lms | large | 200 | 1.000 (0.991) | 1.000 (0.825) | 1.000 (0.982) |" in printed
    assert "nan" not in printed
