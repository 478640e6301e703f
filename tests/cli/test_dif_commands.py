import json

import pytest
from planted import MODEL, people

import mnlfa_lang as mnlfa
from mnlfa_lang.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    people().to_csv("people.csv", index=False)
    (tmp_path / "model.mnl").write_text(f'@data "people.csv"\n{MODEL}\n')

    def run(command, flags, status=0):
        found, printed = main([command, "model.mnl", *flags.split()]), capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


def test_dif(run, tmp_path):
    flags = "--by g,center(x,0) --anchors y5,y6 --test wald --adjust holm --cluster school"
    result = json.loads(run("dif", f"{flags} --format json").out)
    expected = mnlfa.dif(MODEL, people(), "g,x", "y5,y6", "wald", cluster="school").items
    assert (result["anchors"], result["flagged"]) == (["y5", "y6"], ["y2", "y3"])
    assert [row["chisq"] for row in result["items"]] == pytest.approx(list(expected["chisq"]), rel=1e-4)
    printed = run("dif", f"{flags} --output flagged.mnl --plot effects.png")
    assert "scaled Wald" in printed.out
    assert "y2 y3 (Holm p < 0.05)" in printed.out
    assert (tmp_path / "effects.png").read_bytes().startswith(b"\x89PNG")
    assert "y2~g" in mnlfa.fit(tmp_path / "flagged.mnl").parameters.index


@pytest.mark.parametrize("how", ["--strategy simultaneous", "--penalty mcp --steps 20 --plot path.svg"])
def test_search(run, tmp_path, how):
    result = json.loads(run("search", f"--by g,x {how} --output final.mnl --save fit.json --format json").out)
    assert {"y2~g", "y3~x"} <= set(result["dif"])
    for fit in (mnlfa.fit(tmp_path / "final.mnl"), mnlfa.load("fit.json")):
        assert fit.loglik == pytest.approx(result["fit"]["loglik"])
    assert (tmp_path / "path.svg").exists() == ("plot" in how)


@pytest.mark.parametrize("command", ["dif", "search"])
def test_exit_status(run, tmp_path, command):
    assert "not converged" in run(command, "--by g --max-iterations 1", status=3).err
    assert "not a column" in run(command, "--by gg", status=2).err
    run(command, "--by g --output model.mnl", status=2)
    assert (tmp_path / "model.mnl").read_text().endswith(f"{MODEL}\n")
