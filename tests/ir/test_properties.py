"""Seeded random models."""

import random

import pytest
from studies.fuzz import STATEMENTS, exercise, random_model

import mnlfa_lang as mnlfa


@pytest.mark.parametrize("with_data", [True, False])
def test_random_text_is_a_model_or_a_clear_error(survey, with_data):
    rng = random.Random(0)
    assert sum(exercise(random_model(rng), survey if with_data else None) for _ in range(1000)) > 50


def test_the_order_of_statements_does_not_matter(survey):
    rng = random.Random(0)
    for _ in range(30):
        lines = ["f =~ x1 + x2 + x3", "g =~ x4 + x5 + x6", *rng.sample(STATEMENTS, 6)]
        models = [mnlfa.lower("\n".join(rng.sample(lines, len(lines))), survey) for _ in range(2)]
        first, second = (
            {(row.slot.kind, frozenset(row.slot.variables), row.term, row.value) for row in model.parameters}
            for model in models
        )
        assert first == second and models[0].n_free == models[1].n_free, lines
