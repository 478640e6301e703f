import numpy as np
import pandas as pd
import pytest
import zoo

from mnlfa_lang.engine.runtime.runner import computing

pytestmark = pytest.mark.cpu


def test_one_hessian_for_each_class_gives_the_sum_of_the_rows():
    rng = np.random.default_rng(0)
    factors = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 400)
    data = pd.DataFrame(np.repeat(factors, 22, axis=1) + rng.normal(size=(400, 44))).add_prefix("y")
    data = data.assign(x=np.arange(400) % 2, w=rng.uniform(0.5, 2, 400), y3=data["y3"].where(data.index < 250))
    text = "@weights w\nf =~ y0..y21; g =~ y22..y43; f + var(g) + cor(f, g) + loading(y2) ~ x; y0 ~~ y30"
    with computing():
        by_class, vector = zoo.problem(text, data)
        by_row, basis = by_class.on(by_class.persons), np.eye(len(vector))
        by_row.normal_classes = []
        assert len(by_class.normal_classes) == 4
        for curvature in ("expected", "observed"):
            for found, expected in zip(*(each.evaluate(vector, basis, curvature) for each in (by_class, by_row))):
                np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-8)
