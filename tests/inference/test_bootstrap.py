import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import mnlfa_lang as mnlfa

MODEL = "x4 ~ b*age; twice := 2*b"


def test_the_bootstrap_agrees_with_the_sandwich(pupils):
    fit = mnlfa.fit(MODEL, pupils, se="robust")
    drawn = fit.bootstrap(200, seed=1)
    assert (len(drawn.draws), drawn.n_failed) == (200, 0)
    assert drawn.parameters.se.to_dict() == pytest.approx(fit.parameters.se.to_dict(), rel=0.15)
    assert drawn.parameters.lower["twice"] == pytest.approx(2 * drawn.draws["x4~age"].quantile(0.025))


def test_clusters_are_drawn_whole(pupils):
    copies = pd.concat([pupils] * 4, ignore_index=True)
    by_cluster = mnlfa.fit(MODEL, copies, cluster="id").bootstrap(100, seed=1)
    original = mnlfa.fit(MODEL, pupils, se="robust")
    assert by_cluster.parameters.se["x4~age"] == pytest.approx(original.parameters.se["x4~age"], rel=0.2)


def test_a_seed_gives_the_same_draws_with_an_executor(pupils):
    fit = mnlfa.fit("f =~ x4 + x5 + x6", pupils, group="school")
    drawn = fit.bootstrap(6, seed=3)
    with ThreadPoolExecutor(2) as executor:
        pd.testing.assert_frame_equal(fit.bootstrap(6, seed=3, executor=executor).draws, drawn.draws)
    assert not fit.bootstrap(6, seed=4).draws.equals(drawn.draws)
    assert drawn.parameters.se.isna().tolist() == (~fit.parameters.free).tolist()


@pytest.mark.parametrize("arguments", [{"replications": 1}, {"replications": 2.5}, {"level": 95}, {"seed": -1}])
def test_mistakes(pupils, arguments):
    with pytest.raises(mnlfa.OptionError):
        mnlfa.fit(MODEL, pupils).bootstrap(**arguments)


def test_a_first_loading_near_zero_turns_no_replicate_around():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(np.outer(rng.normal(size=400), [0.05, 1, 1, 1])), columns=["a", "b", "c", "d"])
    fit = mnlfa.fit("f =~ a + b + c + d", data, std_lv=True)
    drawn = fit.bootstrap(60, seed=1)
    assert drawn.draws["f=~a"].min() < 0 < drawn.draws["f=~a"].max()
    assert drawn.parameters["se"]["f=~b"] == pytest.approx(fit.parameters["se"]["f=~b"], rel=0.3)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="nothing forks here")
def test_forked_workers_are_refused_and_do_not_hang(pupils):
    fit = mnlfa.fit("f =~ x1 + x2 + x3", pupils)
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(mnlfa.OptionError, match="spawn"):
        fit.bootstrap(3, executor=pool)
