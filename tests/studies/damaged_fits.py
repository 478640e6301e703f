"""Damages each part of some saved fits in turn. Each file must be refused, or give a fit that works.

python tests/studies/damaged_fits.py [NAME ...]
"""

import copy
import json
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import mnlfa_lang as mnlfa

MODELS = {
    "normal": """
        @id id; @cluster id
        f =~ x4 + a*x5 + b*x6; f ~ center(age) + school; x6 ~ c*male; x5 ~ d*male
        ratio := a/b; a > 0.1; d :~ c/2
    """,
    "groups": """
        @group school; @equal loadings intercepts; @partial u3~1; @ordinal u1..u3; @link probit
        f =~ u1..u3
    """,
    "untrustworthy": "f =~ x1 + x2; f ~ 0*male",
}
DELETED = object()


def pupils():
    data = pd.read_csv(Path(__file__).parents[2] / "examples" / "holzinger.csv")
    return data.assign(**{f"u{at}": pd.qcut(data[f"x{at + 3}"], 3, labels=False) for at in (1, 2, 3)})


def places(part, path=()):
    """Every key, and of a list the first element of each shape."""
    if isinstance(part, dict):
        keys = list(part)
    elif isinstance(part, list):
        shapes = [tuple(each) if isinstance(each, dict) else None for each in part]
        keys = [shapes.index(shape) for shape in dict.fromkeys(shapes)]
    else:
        return
    for key in keys:
        yield (*path, key), part[key]
        yield from places(part[key], (*path, key))


def replacements(value):
    if isinstance(value, bool):
        return [DELETED, None, not value]
    if isinstance(value, int | float):
        return [DELETED, None, "text", *map(type(value), (-1, 0, 10**9, -(10**9), 10**300))]
    if isinstance(value, str):
        return [DELETED, None, 1, "", "other"]
    if isinstance(value, list):
        return [DELETED, None, 1, [], value * 2]
    return [DELETED, None, 1, -1, {}, "other"]


def damaged(saved):
    """Each damaged copy as text, with what was done to it."""
    for path, value in places(saved):
        for new in (each for each in replacements(value) if each != value):
            parent = changed = copy.copy(saved)
            for key in path[:-1]:
                parent[key] = copy.copy(parent[key])
                parent = parent[key]
            if new is DELETED:
                del parent[path[-1]]
            else:
                parent[path[-1]] = new
            yield f"{'.'.join(map(str, path))} {'deleted' if new is DELETED else repr(new)[:20]}", json.dumps(changed)


def uses(fit, rows):
    by = fit.model.group.name if fit.model.group else "male"
    return [
        fit.summary,
        fit.to_dict,
        fit.scoring_model,
        lambda: [each.render(fit.model.source) for each in fit.diagnoses],
        lambda: fit.scores(rows),
        fit.impact,
        fit.reliability,
        fit.effect_sizes,
        lambda: fit.residuals(by),
        lambda: mnlfa.simulate(fit, rows, seed=1),
        lambda: str(mnlfa.classify(fit, by=by, select=0.3, level=None)),
    ]


def outcome(text, path, rows, n_uses=None):
    """ "refused" or "works", where the package's own errors count as working. Any other exception passes through."""
    path.write_text(text, encoding="utf-8")
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            fit = mnlfa.load(path)
        except mnlfa.DataError:
            return "refused"
        for use in uses(fit, rows)[:n_uses]:
            try:  # noqa: SIM105
                use()
            except mnlfa.MnlfaError:
                pass
    return "works"


def saved_fit(name, path):
    with warnings.catch_warnings(action="ignore", category=mnlfa.FitWarning):
        mnlfa.fit(MODELS[name], pupils()).save(path)
        mnlfa.load(path)  # or every copy would be refused for the wrong reason
    return json.loads(path.read_text(encoding="utf-8"))


if __name__ == "__main__":
    tally, rows = Counter(), pupils()[:5]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fit.json"
        for name in sys.argv[1:] or MODELS:
            for change, text in damaged(saved_fit(name, path)):
                try:
                    tally[outcome(text, path, rows)] += 1
                except Exception as error:
                    tally["traceback"] += 1
                    frames = [
                        each for each in traceback.extract_tb(error.__traceback__) if "mnlfa_lang" in each.filename
                    ]
                    print(name, change, repr(error)[:70], Path(frames[-1].filename).name, frames[-1].lineno, flush=True)
    print(dict(tally))
    sys.exit(tally["traceback"] > 0)
