import os

import numpy as np
import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang.engine.runtime import cache
from mnlfa_lang.families import FAMILIES

pytestmark = pytest.mark.cpu
MODEL = "f =~ x1 + x2 + x3; f ~ age"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MNLFA_CACHE", str(tmp_path))
    cache._entry.cache_clear()
    return tmp_path / "kernels"


def as_a_new_process(data, model=MODEL):
    cache._entry.cache_clear()
    return mnlfa.fit(model, data)


def test_a_second_process_traces_and_compiles_nothing(folder, pupils, compilations):
    first = as_a_new_process(pupils)
    assert compilations and list(folder.glob("*.kernel"))
    compilations.clear()
    assert as_a_new_process(pupils).loglik == first.loglik
    as_a_new_process(pupils[5:], f"{MODEL}; x2 + loading(x3) ~ male*age")
    assert compilations == []


@pytest.mark.parametrize("damage", [lambda code: code[:-9], lambda code: code[:500] + bytes(9) + code[509:]])
def test_a_damaged_kernel_is_replaced(folder, pupils, compilations, damage):
    first = as_a_new_process(pupils)
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert as_a_new_process(pupils).loglik == first.loglik
    compilations.clear()
    as_a_new_process(pupils)
    assert compilations == []


def test_a_folder_that_cannot_be_used_changes_nothing(folder, pupils, monkeypatch):
    folder.write_text("in the way")
    assert as_a_new_process(pupils).converged
    folder.unlink()
    monkeypatch.setattr(cache.Path, "write_bytes", lambda *_: (_ for _ in ()).throw(PermissionError()))
    assert as_a_new_process(pupils).converged
    assert list(folder.iterdir()) == []


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="permissions differ on Windows")
def test_a_folder_that_others_can_write_is_not_used(folder, pupils):
    folder.mkdir()
    folder.chmod(0o777)
    as_a_new_process(pupils)
    assert list(folder.iterdir()) == []


def test_the_least_recently_used_kernels_go(folder, pupils):
    folder.mkdir(mode=0o700)
    for age, name in enumerate(["notes.txt", "a.kernel", "b.kernel", "c.kernel"]):
        with (folder / name).open("wb") as file:
            file.truncate(80_000_000)  # three are over the limit of 200 MB
        os.utime(folder / name, (age, age))
    as_a_new_process(pupils)
    assert sorted(path.name for path in folder.iterdir() if len(path.name) < 10) == [
        "b.kernel",
        "c.kernel",
        "notes.txt",
    ]


def test_a_registered_family_is_never_taken_from_disk(folder, pupils):
    def loglik(sd):
        mnlfa.register_family(
            "wide",
            lambda y, predictor: -(((y - predictor) / sd) ** 2) / 2 - np.log(sd),
            lambda rng, predictor: predictor,
        )
        return as_a_new_process(pupils, "@wide x1 x2\n@std_lv\nf =~ 0.5*x1 + 0.5*x2").loglik

    try:
        assert abs(loglik(1.0) - loglik(2.0)) > 10
    finally:
        del FAMILIES["wide"]
