"""Each bad_models/NAME.mnl fails with the message in NAME.txt. Set UPDATE_MESSAGES=1 to rewrite those."""

import os
from pathlib import Path

import pytest

import mnlfa_lang as mnlfa

FOLDER = Path(__file__).with_name("bad_models")


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.mnl")))
def test_message(name, survey, monkeypatch):
    monkeypatch.chdir(FOLDER)
    model, expected = Path(f"{name}.mnl"), Path(f"{name}.txt")
    with pytest.raises(mnlfa.MnlfaError) as caught:
        mnlfa.lower(model, None if "@data" in model.read_text(encoding="utf-8") else survey)
    if os.environ.get("UPDATE_MESSAGES"):
        expected.write_text(f"{caught.value}\n", encoding="utf-8")
    assert f"{caught.value}\n" == expected.read_text(encoding="utf-8")
    assert caught.value.span and caught.value.remedy
