import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

# The command itself, announcing when JAX hands its first kernel to the compiler.
ANNOUNCING = """
import sys, jax
from mnlfa_lang.__main__ import run

def announce(event, duration, fun_name="", **details):
    if event.endswith("jaxpr_to_mlir_module_duration") and ("finish" in fun_name or "whole" in fun_name):
        print("compiling", flush=True)

jax.monitoring.register_event_duration_secs_listener(announce)
sys.exit(run())
"""
STUCK = """
import hashlib
from mnlfa_lang.cli.interrupt import prompt_interrupts

with prompt_interrupts():
    print("busy", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 10**9)  # minutes in native code
"""


def interrupted(script, *arguments):
    """The exit status, the standard error and the seconds from Ctrl-C to the end."""
    as_in_a_terminal = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", as_in_a_terminal + script, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            assert process.stdout.readline()
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            sent = time.monotonic()
            errors = process.communicate(timeout=20)[1]
        finally:
            process.kill()
    return process.returncode, errors, time.monotonic() - sent


pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")


def test_ctrl_c_during_compilation(tmp_path):
    responses = np.random.default_rng(0).integers(4, size=(200, 12))
    pd.DataFrame(responses, columns=[f"y{at}" for at in range(1, 13)]).to_csv(tmp_path / "data.csv", index=False)
    model = tmp_path / "model.mnl"
    model.write_text('@data "data.csv"\n@nominal y1..y6\n@ordinal y7..y12\nf =~ y1..y4; g =~ y5..y8; h =~ y9..y12')
    status, errors, seconds = interrupted(ANNOUNCING, "fit", model)
    assert (status, errors) == (130, "")
    assert seconds < 2


def test_ctrl_c_does_not_wait_for_native_code():
    status, errors, seconds = interrupted(STUCK)
    assert (status, errors) == (130, "")
    assert seconds < 2
