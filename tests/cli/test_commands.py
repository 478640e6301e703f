import io
import json
import subprocess
import sys

import pandas as pd
import pytest

from mnlfa_lang.cli.main import main

MODEL = "f =~ x1 + x2 + x3 + x9\nf ~ age\n"
UNIDENTIFIED = "f =~ x1 + x2\n"


@pytest.fixture
def write(tmp_path, pupils):
    pupils.to_csv(tmp_path / "pupils.csv", index=False)

    def write(text, name="model.mnl", data='@data "pupils.csv"\n'):
        (tmp_path / name).write_text(data + text)
        return tmp_path / name

    return write


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        found = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


def test_fit_with_every_extra(write, run):
    extras = ["--at", "age=1", "--at", "age=2", "--standardized", "--wald", "f~age; f=~x2", "--score-tests"]
    command = ["fit", write(MODEL), *extras, "--bootstrap", 3, "--seed", 1]
    result = json.loads(run(*command, "--format", "json").out)
    parameters = {row["name"]: row for row in result["parameters"]}
    assert (result["converged"], result["n_obs"], result["fit"]["df"]) == (True, 301, 5)
    assert parameters["f=~x1"]["se"] is None
    means = [row["est"] for row in result["implied"] if row["name"] == "f~1"]
    assert means == pytest.approx([parameters["f~age"]["est"] * age for age in (1, 2)])
    assert result["wald"][0]["df"] == 2
    printed = run(*command)
    assert all(title in printed.out for title in ("Implied", "Standardised", "Wald", "score tests", "Bootstrap"))
    assert not printed.err


def test_flags_override_directives(write, run):
    flags = ["--no-std-lv", "--group", "school", "--equal", "loadings", "intercepts", "--partial", "x2~1, x3~1"]
    result = json.loads(run("fit", write("@std_lv\n" + MODEL), *flags, "--se", "robust", "--format", "json").out)
    est = {row["name"]: row["est"] for row in result["parameters"]}
    assert est["f=~x1[Pasteur]"] == 1
    assert est["x9~1[Pasteur]"] == est["x9~1[Grant-White]"]
    assert est["x3~1[Pasteur]"] != est["x3~1[Grant-White]"]
    assert "chisq_scaled" in result["fit"]


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("f =~ x1 + x22 + x3", ["fit"], "model.mnl:2:11"),
        ("f =~ x1 +", ["check"], "model.mnl:2:"),
        (MODEL, ["fit", "--data", "absent.csv"], "absent.csv"),
        (MODEL, ["fit", "--se", "robbust"], "robust"),
        (MODEL, ["fit", "--at", "age"], "--at"),
        (MODEL, ["fit", "--at", "age=1,mail=1"], "mail is not a covariate"),
        (MODEL, ["fit", "--wald", "nothing"], "no parameter"),
        (MODEL, ["fit", "--bootstrap", "5", "--seed", "-1"], "seed"),
        (MODEL, ["invariance"], "groups or covariates"),
        (MODEL, ["simulate", "-n", "0"], "number of rows"),
    ],
)
def test_a_mistake_exits_with_2(write, run, text, arguments, message):
    printed = run(arguments[0], write(text), *arguments[1:], status=2)
    assert message in printed.err
    assert not printed.out


def test_a_missing_file(tmp_path, run):
    assert "absent.mnl" in run("fit", tmp_path / "absent.mnl", status=2).err


def test_an_unidentified_model_exits_with_3(write, run):
    path = write(UNIDENTIFIED)
    assert "not identified" in run("check", path, status=3).err
    printed = run("fit", path, "--format", "json", "--wald", "f=~x2", "--score-tests", "--standardized", status=3)
    assert {row["name"]: row["est"] for row in json.loads(printed.out)["parameters"]}["f=~x2"] is None
    assert "NOT IDENTIFIED" in run("fit", path, status=3).out
    run("invariance", path, "--by", "school", "--search", status=3)


def test_compare(write, run):
    paths = write(MODEL), write(MODEL + "x2 ~ age", "larger.mnl")
    result = json.loads(run("compare", *paths, "--format", "json").out)
    assert result["chisq"] == pytest.approx(2 * (result["models"][1]["loglik"] - result["models"][0]["loglik"]))
    assert "Satorra-Bentler 2010" in run("compare", *paths, "--se", "robust", "--scaling", "2010").out
    assert json.loads(run("compare", paths[0], paths[0], "--format", "json").out)["p"] is None


def test_invariance(write, run):
    command = ["invariance", write(MODEL), "--by", "school", "--search", "--alpha", "0.01"]
    models = json.loads(run(*command, "--format", "json").out)["models"]
    assert (models[0]["name"], models[0]["p"], models[1]["df_diff"]) == ("configural", None, 3)
    assert "Freed in partial scalar" in run(*command).out


def test_simulate(write, run):
    command = ["simulate", write("f =~ 1*y1 + 2*y2", data=""), "-n", 7, "--seed", 1, "--factors"]
    printed = run(*command)
    assert pd.read_csv(io.StringIO(printed.out)).shape == (7, 3)
    assert run(*command).out == printed.out
    printed = run("simulate", write(MODEL))
    assert "fitted first" in printed.err
    assert len(pd.read_csv(io.StringIO(printed.out))) == 301


def test_fmt(write, run):
    path = write("f=~x1+x2  # kept", data="")
    formatted = run("fmt", path).out
    assert formatted.startswith("f =~ x1 + x2")
    assert "is not formatted" in run("fmt", "--check", path, status=1).err
    run("fmt", "--write", path)
    assert path.read_text() == formatted
    run("fmt", "--check", path)


def test_check_runs_as_a_module_without_jax(write):
    command = [sys.executable, "-X", "importtime", "-m", "mnlfa_lang", "check", write(MODEL), "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["diagnoses"] == []
    assert " jax" not in done.stderr
