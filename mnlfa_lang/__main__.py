"""The `mnlfa` program."""

import contextlib
import gc
import os
import sys
from pathlib import Path
from typing import NoReturn

from mnlfa_lang.cli.interrupt import prompt_interrupts
from mnlfa_lang.cli.main import main


def run() -> NoReturn:
    # Importing and tracing make many objects and little garbage; searching them for it costs a tenth of a fit.
    gc.set_threshold(200_000, 20, 20)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed by whoever started the program
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
        getattr(sys, name).reconfigure(encoding="utf-8", errors="backslashreplace")
    with prompt_interrupts():
        status = main()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)  # every file is closed, and taking JAX apart would cost as much as a small fit


if __name__ == "__main__":
    run()
