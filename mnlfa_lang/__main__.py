"""The `mnlfa` program."""

import gc

from mnlfa_lang.cli.interrupt import prompt_interrupts
from mnlfa_lang.cli.main import main


def run() -> int:
    # Importing and tracing make many objects and little garbage; searching them for it costs a tenth of a fit.
    gc.set_threshold(200_000, 20, 20)
    with prompt_interrupts():
        status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    raise SystemExit(run())
