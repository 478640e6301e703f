import re

import numpy as np

import mnlfa_lang as mnlfa


def test_effects_stand_beside_their_baselines(pupils):
    pupils.loc[:4, "x2"] = np.nan
    fit = mnlfa.fit("f =~ x1 + x2 + x3; f ~ grade; x3 + var(x3) ~ school", pupils)
    summary, table = fit.summary(), fit.parameters
    assert "300 used, 1 dropped (1 with" in summary
    assert "5 responses missing" in summary
    assert "school = Grant-White" in summary
    cells = [rf"{table.est[name]:.3f} \({table.se[name]:.3f}\)" for name in ("x3~1", "x3~school[Pasteur]")]
    assert re.search(rf"x3 +intercept +{cells[0]} +{cells[1]}\*", summary)
    assert "logarithm" in summary


def test_many_terms_are_cut_into_panels(pupils):
    summary = mnlfa.fit("x1 ~ male*school*(age + age^2 + age^3)", pupils).summary()
    assert max(map(len, summary.splitlines())) <= 120
    assert len(re.findall(r"\d \(\d", summary)) == 17


def test_a_factor_that_a_reversed_first_item_turns_round_is_named(pupils):
    pupils["x1"] *= -1
    assert "high f means low x2, x3;" in mnlfa.fit("f =~ x1 + x2 + x3", pupils, std_lv=True).summary()
    assert "Direction" not in mnlfa.fit("f =~ x2 + x3 + x1", pupils, std_lv=True).summary()
