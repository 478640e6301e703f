"""Times this package beside its peers, and prints Markdown tables.

    python tests/benchmarks/run.py [--rscript PATH] [--python PATH] [--earlier PATH] [--data FOLDER]
        [peers|shapes|features|command] [CASE ...]

--rscript needs lavaan, OpenMx, mirt and TAM, --python the packages semopy and mirt, and --earlier is a Python with an
earlier version of this package. --data names a folder with the real ipip, ds14, anxiety, aggression, ida,
pisa_replicates, twolevel and sdo_long data, in place of their simulated stand-ins.
"""

import argparse
import functools
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cases import AGAINST_PEERS, CASES, FEATURES, HERE, SHAPES

MOST_REPEATS, PATIENCE, ONLY_ONCE = 9, 4.0, 60.0  # the last two in seconds
BASELINE = [sys.executable, "-c", "import jax, pandas, lark"]
COMMAND = [sys.executable, "-m", "mnlfa_lang"]


def repeat(name, folder):
    """From model text and a DataFrame to the result. The first run compiles, but imports are not counted."""
    import jax.numpy  # noqa: F401
    import pandas as pd

    case, seconds, peak = CASES[name], [], 0
    data = pd.read_csv(folder / f"{case.data}.csv")
    while len(seconds) <= MOST_REPEATS and sum(seconds[1:]) < PATIENCE and sum(seconds[:1]) < ONLY_ONCE:
        start = time.perf_counter()
        value = case.work(case.path, data)
        seconds.append(time.perf_counter() - start)
        peak = megabytes(resource.getrusage(resource.RUSAGE_SELF)) if len(seconds) == 1 else peak
    print(
        json.dumps([seconds[0], statistics.median(seconds[1:] or seconds), math.nan if value is None else value, peak])
    )


def megabytes(usage):
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def output(command):
    environment = os.environ | {"OMP_NUM_THREADS": str(os.cpu_count()), "MNLFA_CACHE": "off"}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout.splitlines()[
        -1
    ]


def in_python(name, folder, python=sys.executable):
    return json.loads(output([python, __file__, "repeat", name, "--data", folder]))


@functools.cache
def peer(program, script, case, folder):
    if not script:
        version = output([program, "-I", "-c", "import importlib.metadata as m; print(m.version('mnlfa-lang'))"])
        return f"version {version}", *in_python(case, folder, program)[1:3]
    name, seconds, value = output([program, HERE / script, case, folder]).split("\t")
    return name, float(seconds), float(value)


def whole_command(command, cache="off"):
    """Seconds and peak megabytes."""
    start, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env=os.environ | {"MNLFA_CACHE": str(cache)}, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, megabytes(usage)


def cold_and_warm(case, folder):
    command = [*COMMAND, case.command[0], case.path, *case.command[1:], "--data", folder / f"{case.data}.csv"]
    with tempfile.TemporaryDirectory() as cache:
        return whole_command(command, cache), whole_command(command, cache)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def shown(seconds):
    return f"{seconds:.{1 if seconds >= 10 else 2 if seconds >= 0.1 else 3}f} s"


def against_peers(names, folder, arguments, default=AGAINST_PEERS):
    row("Case", "First", "Later", "Memory", "Result", "Peer", "Its time", "Its result", "Ratio")
    row("---", "--:", "--:", "--:", "--:", "---", "--:", "--:", "--:")
    programs = {"R": (arguments.rscript, "peers.R"), "py": (arguments.python, "peers.py")}
    programs["earlier"] = arguments.earlier, None
    for name in names or default:
        first, later, value, peak = in_python(name, folder)
        ours = [f"`{name}`", shown(first), shown(later), f"{peak:,.0f} MB", f"{value:.2f}".replace("nan", "")]
        peers = (each.split(maxsplit=1) for each in CASES[name].peers)
        wanted = [(*programs[kind], case) for kind, case in peers if programs[kind][0]]
        for title, seconds, its_value in (peer(*each, folder) for each in wanted):
            row(
                *ours,
                title,
                shown(seconds),
                f"{its_value:.2f}".replace("nan", ""),
                f"{seconds / later:.{int(seconds < 10 * later)}f}x",
            )
            ours = [""] * len(ours)
        if not wanted:
            row(*ours, "", "", "", "")


def features(names, folder, arguments):
    row("Work", "Python, first", "Python, later", "Command, first", "Command, again")
    row("---", *["--:"] * 4)
    for name in names or FEATURES:
        commands = [shown(seconds) for seconds, _ in cold_and_warm(CASES[name], folder)] if CASES[name].command else []
        row(name, *map(shown, in_python(name, folder)[:2]), *(commands or ["", ""]))


def command(names, folder, arguments):
    """Medians of five, each between runs of the baseline."""
    row("Command", "Nothing cached", "Ratio", "Run again", "Ratio", "Baseline", "Peak memory")
    row("---", *["--:"] * 6)
    for name in names or ("holzinger-mnlfa", "delinquency"):
        runs = [
            (*(each for pair in cold_and_warm(CASES[name], folder) for each in pair), whole_command(BASELINE)[0])
            for _ in range(5)
        ]
        cold, memory, warm, _, baseline = map(statistics.median, zip(*runs))
        ratios = [text for seconds in (cold, warm) for text in (shown(seconds), f"{seconds / baseline:.2f}")]
        row(f"`fit` on `{name}`", *ratios, shown(baseline), f"{memory:.0f} MB")
    for words in (["--help"], ["fmt", CASES["delinquency"].path]):
        runs = [(*whole_command([*COMMAND, *words]), whole_command(BASELINE)[0]) for _ in range(5)]
        seconds, memory, baseline = map(statistics.median, zip(*runs))
        row(f"`{words[0]}`", shown(seconds), f"{seconds / baseline:.2f}", "", "", shown(baseline), f"{memory:.0f} MB")


def main():
    sections = {"peers": against_peers, "shapes": functools.partial(against_peers, default=SHAPES)}
    sections |= {"features": features, "command": command}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("section", nargs="?", choices=[*sections, "repeat", "write"])
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--rscript")
    parser.add_argument("--python")
    parser.add_argument("--earlier")
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    if arguments.section == "repeat":
        repeat(arguments.cases[0], arguments.data)
    elif arguments.section == "write":  # in a process of its own, as a child's peak memory starts from its parent's
        import datasets

        datasets.write_all(Path(arguments.cases[0]), arguments.data)
    else:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                [sys.executable, __file__, "write", folder, *["--data", arguments.data] * bool(arguments.data)],
                check=True,
            )
            for section in [arguments.section] if arguments.section else sections:
                sections[section](arguments.cases, Path(folder), arguments)
                print()


if __name__ == "__main__":
    main()
