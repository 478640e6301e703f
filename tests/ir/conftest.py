import pytest
from studies import fuzz

import mnlfa_lang as mnlfa


@pytest.fixture(scope="session")
def survey():
    return fuzz.survey()


@pytest.fixture
def table(survey):
    """Each parameter of a model by name: its fixed value, or "free"."""

    def lowered(model, **options):
        rows = mnlfa.lower(model, survey, **options).parameters
        return {row.name: "free" if row.free is not None else row.formula or row.value for row in rows}

    return lowered
