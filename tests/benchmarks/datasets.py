"""The benchmark's data: the examples, and seeded stand-ins shaped like data that cannot be shipped."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

EXAMPLES = Path(__file__).parents[2] / "examples"


def graded(rng, latent, loadings, cuts):
    """[person, item] categories from 0, for cuts [item, threshold]."""
    return (rng.logistic(latent[:, None] * loadings)[:, :, None] > cuts).sum(axis=2)


def personality_rows(rng, count):
    return pd.read_csv(EXAMPLES / "bfi.csv").dropna().sample(count, random_state=rng).reset_index(drop=True)


def ipip(rng):
    names = "a2 a5 a7 a9 c3 c4 c8 c9 e1 e4 e6 e7 n1 n2 n6 n8 i2 i8 i9 i10".split()  # noqa: SIM905
    sources = "A2 A3 A4 A5 C1 C2 C3 C4 E1 E2 E3 E4 N1 N2 N3 N4 O1 O2 O3 O5".split()  # noqa: SIM905
    rows = personality_rows(rng, 564)
    return rows[sources].set_axis(names, axis=1).assign(sex=rows["female"] + 1)


def ds14(rng):
    male, age = rng.binomial(1, 0.87, 541), rng.normal(0, 1, 541).round(1)
    factors = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 541) - 0.2 * age[:, None]
    names = [[f"Si{k}" for k in (1, 3, 6, 8, 10, 11, 14)], [f"Na{k}" for k in (2, 4, 5, 7, 9, 12, 13)]]
    columns = {
        name: rng.normal(1.4 + 0.9 * factors[:, at], 0.8).round().clip(0, 4) for at in (0, 1) for name in names[at]
    }
    return pd.DataFrame(columns).mask(rng.random((541, 14)) < 0.0013).assign(male=male, age10=age)


def anxiety(rng):
    older, loadings = rng.binomial(1, 0.28, 766), rng.uniform(1.3, 4, 29)
    cuts = loadings[:, None] * (rng.uniform(-0.6, 0.8, (29, 1)) + np.array([0, 0.65, 1.35, 1.9]))
    responses = 1 + graded(rng, rng.normal(-0.4 * older), loadings, cuts)
    return pd.DataFrame(responses, columns=[f"R{k}" for k in range(1, 30)]).assign(age=older)


def aggression(rng):
    male = rng.binomial(1, 0.23, 316)
    names = [f"S{k}{mode}{act}" for k in range(1, 5) for act in ("Curse", "Scold", "Shout") for mode in ("Want", "Do")]
    responses = graded(rng, rng.normal(0.2 * male), rng.uniform(0.9, 2.2, 24), rng.normal(0.2, 1.1, (24, 1)))
    return pd.DataFrame(responses, columns=names).assign(gender=np.where(male, "male", "female"))


def ida(rng):
    frame = pd.DataFrame(
        {"age": rng.integers(-3, 4, 500), "gender": rng.choice([-1, 1], 500), "study": rng.choice([-1, 1], 500)}
    )
    latent = rng.normal(0.45 * frame["age"] + 0.7 * frame["study"])
    shifts = np.outer(0.7 * frame["study"] - 0.8 * frame["gender"], np.arange(6) == 4)
    responses = rng.logistic(np.outer(latent, np.linspace(1, 1.6, 6)) + shifts) > np.linspace(0.5, 2, 6)
    return frame.assign(**{f"item{k + 1}": 1 * responses[:, k] for k in range(6)})


def pisa_replicates(rng):
    boy, status, school = rng.binomial(1, 0.5, 2000), rng.normal(size=2000), rng.integers(160, size=2000)
    latent = rng.normal(rng.normal(0, 0.12, 160)[school] - 0.13 * status - 0.2 * boy, 0.35)
    responses = rng.normal(2.1 + np.outer(latent, rng.uniform(1, 1.5, 8)), 0.65).round().clip(1, 4)
    weight, signs = rng.uniform(5, 20, 160)[school], hadamard(128)[:80, school // 2] * (2 * (school % 2) - 1)
    replicates = {f"W_FSTR{at + 1}": weight * (1 + each / 2) for at, each in enumerate(signs)}
    items = {f"ST31Q0{at + 1}": each for at, each in enumerate(responses.T)}
    return pd.DataFrame({**items, "ESCS": status, "boy": boy, "W_FSTUWT": weight, **replicates})


def eight_factors(rng):
    traits = rng.normal(0, 0.7, (2000, 1)) + rng.normal(0, 0.75, (2000, 8))
    scales = [
        graded(rng, trait, rng.uniform(1, 2, 6), rng.uniform(-1, 1, (6, 1)) + np.array([-1.8, -0.6, 0.6, 1.8]))
        for trait in traits.T
    ]
    return pd.DataFrame(np.hstack(scales), columns=[f"y{k}" for k in range(1, 49)])


def wide_growth(rng):
    level, slope = rng.normal(0, [[1.2], [0.25]], (2, 612))
    traits = level[:, None] + (slope[:, None] + 0.1) * np.arange(5) + rng.normal(0, 0.7, (612, 5))
    latent = rng.logistic(traits[:, :, None] * np.array([1, 1.2, 1.8, 2]) + rng.normal(0, 1, (612, 1, 4)))
    responses = np.digitize(latent, [-1, 1, 3]).reshape(612, -1)
    return pd.DataFrame(responses, columns=[f"{item}{wave}" for wave in range(1, 6) for item in "abcd"])


def six_outcomes(rng):
    x, residuals = rng.normal(size=500), rng.multivariate_normal(np.zeros(6), 0.6 * np.eye(6) + 0.4, 500)
    return pd.DataFrame(1 * (0.4 * x[:, None] + residuals > 0.2), columns=[f"y{k}" for k in range(1, 7)]).assign(x=x)


def twolevel(rng):
    cluster = np.repeat(np.arange(200), np.tile([5, 10, 15, 20], 50))
    x, w = rng.normal(size=(3, 2500)), rng.normal(size=(2, 200))[:, cluster]
    within, between = rng.normal(0.2 * x[0], 0.65), 0.2 * w[0] + rng.normal(size=200)[cluster]
    items = {
        name: inner * within + outer * between + rng.normal(0, 0.35, 200)[cluster] + rng.normal(size=2500)
        for name, inner, outer in (("y4", 1, 1), ("y5", 0.8, 0.8), ("y6", 0.7, 0.8))
    }
    return pd.DataFrame({**items, "x1": x[0], "x2": x[1], "x3": x[2], "w1": w[0], "w2": w[1], "cluster": cluster})


def five_waves(rng, count):
    """The rows of that many people, and a factor that grows."""
    person, time = np.repeat(np.arange(count), 5), np.tile(np.arange(5), count)
    level, slope, age = rng.normal(size=(3, count))[:, person]
    frame = pd.DataFrame({"person": person, "time": time, "sex": person % 2, "age": age + 0.3 * time})
    return frame, rng.normal(level + (0.1 + 0.2 * slope) * time, 0.6)


def sdo_long(rng):
    frame, latent = five_waves(rng, 612)
    stable = rng.normal(0, [1.5, 1.5, 0.8, 0.5], (612, 4))[frame["person"]]
    responses = rng.logistic(np.outer(latent, [1, 1.2, 3.5, 4]) + stable)[:, :, None] > np.array([-0.5, 1.5, 3])
    return frame.assign(**{f"{name}_cat": 1 + each for name, each in zip("abcd", responses.sum(axis=2).T)})


def panel(rng, count=2200):
    frame, latent = five_waves(rng, count)
    responses = graded(rng, latent, rng.uniform(1, 2, 8), rng.uniform(-1, 1, (8, 1)) + np.array([-1.2, 0, 1.2]))
    return frame.assign(**{f"y{at + 1}": each for at, each in enumerate(responses.T)})


def delinquency_gaps(rng):
    frame = pd.read_csv(EXAMPLES / "delinquency.csv")
    return frame.assign(
        age=frame["age"].mask(rng.random(len(frame)) < 0.3), male=frame["male"].mask(rng.random(len(frame)) < 0.1)
    )


def survey(rng, n_rows, n_items, n_categories, n_factors=1, n_sites=1):
    """Items are continuous without categories. Every fifth has DIF: by sex, or at every fourth of several sites."""
    people = pd.DataFrame({"site": rng.integers(n_sites, size=n_rows), "sex": rng.integers(2, size=n_rows)})
    people["age"] = rng.normal(size=n_rows).round(3)
    general = rng.normal(rng.normal(0, 0.3, n_sites)[people["site"]] + 0.3 * people["sex"] + 0.2 * people["age"], 0.6)
    factors = rng.normal(general[:, None], 0.75, (n_rows, n_factors)).repeat(n_items // n_factors, axis=1)
    focal = people["site"] % 4 == 1 if n_sites > 1 else people["sex"]
    shifts = rng.uniform(-1, 1, n_items) + 0.4 * np.outer(focal, np.arange(n_items) % 5 == 2)
    responses = rng.logistic(shifts + rng.uniform(1, 2, n_items) * factors).round(3)
    if n_categories:
        responses = np.digitize(responses, 1.2 * (np.arange(1, n_categories) - n_categories / 2))
    items = pd.DataFrame(responses, columns=[f"y{at + 1}" for at in range(n_items)])
    return items.join(people.assign(site=people["site"].map("s{:02}".format)))


SHAPES = {
    "long-binary": (10_000, 120, 2),
    "long-ordinal": (3000, 120, 5),
    "long-continuous": (3000, 150, 0, 5),
    "sites-impact": (20_000, 30, 2, 1, 40),
    "sites-invariance": (15_000, 12, 0, 2, 30),
    "sites-dif": (16_000, 20, 4, 1, 60),
    "long-dif": (2000, 100, 4),
    "200-items": (3000, 200, 5),
}
STAND_INS = {
    each.__name__: each for each in (ipip, ds14, anxiety, aggression, ida, pisa_replicates, twolevel, sdo_long)
}


def write_all(folder, originals=None):
    """Every data set as CSV. `originals` is a folder with the real ones."""
    for path in EXAMPLES.glob("*.csv"):
        (folder / path.name).write_bytes(path.read_bytes())
    for make in (eight_factors, wide_growth, six_outcomes):
        make(np.random.default_rng(1)).to_csv(folder / f"{make.__name__}.csv", index=False)
    delinquency_gaps(np.random.default_rng(1)).to_csv(folder / "delinquency_gaps.csv", index=False)
    for name, count in (("panel", 2200), ("large_panel", 22_000)):
        panel(np.random.default_rng(1), count).to_csv(folder / f"{name}.csv", index=False)
    for name, shape in SHAPES.items():
        survey(np.random.default_rng(11), *shape).to_csv(folder / f"{name}.csv", index=False)
    for name, make in STAND_INS.items():
        real = next(Path(originals).glob(f"{name}.*")) if originals else None
        frame = (
            pd.read_csv(real, sep="\t" if real.suffix == ".dat" else ",") if real else make(np.random.default_rng(1))
        )
        frame.to_csv(folder / f"{name}.csv", index=False)
