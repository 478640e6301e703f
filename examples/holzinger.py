"""An MNLFA of Holzinger and Swineford's ability tests: is there DIF by sex or age, and what are the factors' trends?

python examples/holzinger.py [figure.png]
"""

import sys
from pathlib import Path

import mnlfa_lang as mnlfa

MODEL = Path(__file__).with_name("holzinger.mnl")
DATA = MODEL.with_name("holzinger.csv")


def main(figure="holzinger.png"):
    fit = mnlfa.fit(MODEL)
    print(fit.summary(), end="\n\n")

    without_dif = "\n".join(line for line in MODEL.read_text().splitlines() if "DIF" not in line)
    test = mnlfa.compare(mnlfa.fit(without_dif, DATA), fit)
    print("Against the model without DIF", test, sep="\n", end="\n\n")
    print("Its size", fit.effect_sizes().round(3).to_string(index=False), sep="\n", end="\n\n")
    print("The factors in girls", fit.impact(male=0, age=[-1, 2]).round(3).to_string(index=False), sep="\n")

    fit.plot.factors("age").savefig(figure, dpi=110)
    return fit, test


if __name__ == "__main__":
    main(*sys.argv[1:])
