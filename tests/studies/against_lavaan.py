"""`python tests/studies/against_lavaan.py RSCRIPT FIRST COUNT` fits that many continuous structural cases in both."""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import count, islice
from pathlib import Path

from stress import attempt, is_first_order
from structures import draw_structural_case

SLACK = 0.001
FIT_EACH = """
library(lavaan)
for (case in jsonlite::read_json("cases.json")) {
  fit <- try(suppressWarnings(sem(case$model, read.csv(paste0(case$seed, ".csv")), missing = "ml", meanstructure = TRUE,
    group = case$group, group.equal = as.character(case$equal), se = "none", test = "none", baseline = FALSE)), TRUE)
  converged <- !inherits(fit, "try-error") && lavInspect(fit, "converged")
  proper <- converged && suppressWarnings(lavInspect(fit, "post.check"))
  cat(case$seed, if (proper) "proper" else if (converged) "improper" else "failed",
      format(if (converged) fit@loglik$loglik else NaN, digits = 12), "\\n")
}
"""


def for_lavaan(seed, text):
    words = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line.startswith("@")}
    model = re.sub(r"~ 1 \+ ", "~ ", re.sub(r"(?m)^@.*", "", text))
    return {"seed": seed, "model": model, "group": words.get("@group", [None])[0], "equal": words.get("@equal", [])}


def main(rscript, first, wanted):
    cases = ((seed, draw_structural_case(seed)) for seed in count(int(first)) if not is_first_order(seed))
    continuous = ((seed, case) for seed, case in cases if "@ordinal" not in case.text)
    cases = dict(islice(continuous, 0, 3 * int(wanted), 3))  # every third, for more shapes
    with tempfile.TemporaryDirectory() as folder:
        for seed, case in cases.items():
            case.raw.to_csv(Path(folder) / f"{seed}.csv", index=False)
        (Path(folder) / "cases.json").write_text(
            json.dumps([for_lavaan(seed, each.text) for seed, each in cases.items()])
        )
        (Path(folder) / "fit.R").write_text(FIT_EACH)
        lines = subprocess.check_output([rscript, "fit.R"], cwd=folder, text=True).splitlines()
    verdicts = Counter()
    for seed, status, loglik in map(str.split, lines):
        fit = attempt(cases[int(seed)].text, cases[int(seed)].raw)
        lead = fit.loglik - float(loglik)
        standing = "" if status == "failed" else "equal" if abs(lead) < SLACK else "higher" if lead > 0 else "lower"
        verdicts[f"lavaan {status}", standing, "trustworthy" if fit.trustworthy else "diagnosed"] += 1
        if status == "proper" and standing != "equal":
            print(seed, f"{lead:+.3f}", [each.kind for each in fit.diagnoses])
    for verdict, number in sorted(verdicts.items()):
        print(number, *verdict)


if __name__ == "__main__":
    main(*sys.argv[1:])
