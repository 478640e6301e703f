import numpy as np
import pytest
from planted import ITEMS, impact, people, with_dif

import mnlfa_lang as mnlfa
from mnlfa_lang.engine.runtime.runner import computing
from mnlfa_lang.estimation.optimizers.penalty import CONCAVITY, PenalisedProblem


@pytest.mark.parametrize("penalty", ["lasso", "mcp", "group"])
@pytest.mark.parametrize("binary", [False, True])
def test_each_point_meets_the_karush_kuhn_tucker_conditions(penalty, binary):
    """The gradients are central differences of the log-likelihood, with every item's DIF in the model."""
    data, base = people(400, binary=binary), impact("x", continuous=not binary)
    fit = mnlfa.fit(with_dif(base, "x", ITEMS[1:]), data, std_lv=True)
    likelihood, parameters = fit.record.fitted.likelihood, fit.record.fitted.likelihood.parameters
    entry = {row.name: at for row, at in zip(parameters.rows, parameters.index)}
    effects = [entry[form.format(item)] for item in ITEMS[1:] for form in ("{}~x", "loading(f,{})~x")]
    basis = np.eye(parameters.size)[:, [*np.setdiff1d(range(parameters.size), effects), *effects]]
    groups = np.arange(10) // (2 if penalty == "group" else 1)
    origin = np.where(np.isin(range(parameters.size), effects), 0.0, fit.vector)

    with computing():
        problem, zeros = PenalisedProblem(likelihood, origin, basis, groups, penalty, np.ones(len(groups))), set()
        for point in problem.path(6):
            assert point.converged
            vector = origin + basis @ point.position
            slope = np.array([likelihood.loglik(vector + d) - likelihood.loglik(vector - d) for d in 1e-4 * basis.T])
            plain, slope = np.split(slope / 2e-4, [-10])
            assert point.loglik == pytest.approx(likelihood.loglik(vector), abs=2e-3)
            assert np.abs(plain).max() < 0.1  # a standard error changes a slope by 5 to 30
            for group in np.unique(groups):
                own, pull = point.effects[groups == group], slope[groups == group]
                size, limit = np.linalg.norm(own), point.strength * len(data) * np.sqrt(len(own))
                if penalty == "mcp":
                    limit = max(limit - problem.curvatures[group] * size / CONCAVITY, 0)
                assert (
                    pull == pytest.approx(limit * own / size, abs=0.1) if size else np.linalg.norm(pull) < limit + 0.1
                )
            zeros.add((point.effects == 0).sum())
    assert len(zeros) > 2
