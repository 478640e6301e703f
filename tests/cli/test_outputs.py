"""Files and streams that cannot be written. The tests may run as root, whom no folder's mode stops."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import mnlfa_lang as mnlfa
from mnlfa_lang import output
from mnlfa_lang.cli.main import main

MODEL = '@data "pupils.csv"\n@std_lv\nf =~ x4 + x5 + x6 + x9\nf + x6 ~ male\n'
KILLED = """
import os, sys
from mnlfa_lang import output
output.IN_MEMORY = int(sys.argv[1])
with output.writing("scores.csv") as file:
    file.write("half" * 100_000)
    os._exit(9)
"""
posix = pytest.mark.skipif(os.name != "posix", reason="file modes")
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device is always full")


@pytest.fixture(autouse=True)
def folder(tmp_path, pupils, monkeypatch):
    pupils.to_csv(tmp_path / "pupils.csv", index=False)
    (tmp_path / "model.mnl").write_text(MODEL)
    monkeypatch.chdir(tmp_path)


def new_files():
    return {path.name for path in Path().iterdir()} - {"model.mnl", "pupils.csv"}


def failing(code):
    def fail(*arguments, **settings):
        raise OSError(code, os.strerror(code))

    return fail


def program(*arguments, **settings):
    return subprocess.run([sys.executable, "-m", "mnlfa_lang", *arguments], stderr=subprocess.PIPE, **settings)


def test_redirected_output_is_utf_8_whatever_the_code_page():
    Path("model.mnl").write_text("f =~ Łódź + b + c", encoding="utf-8")
    settings = {"stdout": subprocess.PIPE, "env": os.environ | {"PYTHONIOENCODING": "cp1252"}}
    assert "Łódź" in program("check", "model.mnl", check=True, **settings).stdout.decode("utf-8")
    assert "Łódź" in program("check", "model.mnl", "--data", "pupils.csv", **settings).stderr.decode("utf-8")


@needs_full_device
@pytest.mark.parametrize("arguments", [("check", "model.mnl"), ("fmt", "model.mnl"), ("--version",)])
def test_a_full_standard_output_is_a_plain_message(arguments):
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with Path("/dev/full").open("w") as full:
        done = program(*arguments, stdout=full, text=True, env=buffered)
    assert done.returncode == 2
    assert done.stderr.startswith("error: cannot write to standard output: No space") and done.stderr.count("\n") == 2


@needs_full_device
@pytest.mark.parametrize("command", [["fit", "--save", "kept.json"], ["dif", "-o", "kept.mnl"], ["score"]])
def test_a_full_standard_output_costs_no_file(command, monkeypatch, capsys):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert main([command[0], "model.mnl", *command[1:]]) == 2
    assert "standard output" in capsys.readouterr().err and new_files() == {*command[2:]}


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (["fit"], ["--save", "a.json", "--scoring-model", "b.mnl"]),
        (["dif"], ["-o", "a.mnl", "--plot", "b.svg"]),
        (["search"], ["-o", "a.mnl", "--save", "b.json"]),
        (["classify", "--select", "0.3", "--no-intervals"], ["--plot", "a.svg"]),
    ],
)
def test_a_disk_that_fills_during_the_work_costs_no_printed_result(command, files, monkeypatch, capsys):
    assert main([command[0], "model.mnl", *command[1:]]) == 0
    expected = capsys.readouterr().out
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    assert main([command[0], "model.mnl", *command[1:], *files]) == 2
    printed = capsys.readouterr()
    assert printed.out == expected and not new_files()
    assert all(f"cannot write {name}: No space" in printed.err for name in files[1::2])


def test_a_read_only_file_is_kept(capsys):
    (kept := Path("fit.json")).write_text("kept")
    kept.chmod(0o444)
    assert main(["fit", "model.mnl", "--save", "fit.json"]) == 2
    assert "read-only" in capsys.readouterr().err
    with pytest.raises(mnlfa.OptionError, match="read-only"):
        output.write_text(kept, "new")
    assert kept.read_text() == "kept"


def test_an_unwritable_folder_is_refused_before_the_work(monkeypatch, capsys):
    opener, denied = Path.open, failing(errno.EACCES)
    monkeypatch.setattr(
        Path, "open", lambda path, mode="r", **more: (opener if "r" in mode else denied)(path, mode, **more)
    )
    monkeypatch.setattr(mnlfa, "fit", lambda *given, **options: pytest.fail("the work began"))
    assert main(["fit", "model.mnl", "--save", "fit.json"]) == 2
    assert "cannot write fit.json: Permission denied" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["x" * 300 + ".json", "a\0.json"], ids=["long", "null"])
def test_an_impossible_name(name, capsys):
    assert main(["fit", "model.mnl", "--save", name]) == 2
    assert capsys.readouterr().err.startswith("error: ")


@pytest.mark.parametrize("in_memory", [10**6, 100])
def test_a_killed_run_leaves_nothing(in_memory):
    assert subprocess.run([sys.executable, "-c", KILLED, str(in_memory)]).returncode == 9
    assert not new_files()


@posix
def test_a_new_file_is_made_in_its_own_folder_with_the_usual_permissions(monkeypatch):
    moved, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda draft, target: moved.append(draft) or replace(draft, target))
    monkeypatch.setattr(output, "IN_MEMORY", 4)
    output.write_text("new.csv", "Łódź\n")
    assert [draft.parent for draft in moved] == [Path.cwd()] and new_files() == {"new.csv"}
    assert Path("new.csv").stat().st_mode == Path("model.mnl").stat().st_mode
    assert Path("new.csv").read_bytes() == "Łódź\n".encode()
