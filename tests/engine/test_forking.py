import subprocess
import sys

import pytest
from conftest import EXAMPLES

# The package is first imported in the child, so nothing of its own has seen the fork.
SCRIPT = """
import os, signal, sys, jax
if sys.argv[1] == "used":
    jax.numpy.ones(3).block_until_ready()
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(100)
import mnlfa_lang as mnlfa
try:
    print(mnlfa.fit("f =~ x1 + x2 + x3", sys.argv[2]).converged, flush=True)
except mnlfa.OptionError as error:
    print(error, flush=True)
os._exit(0)
"""


@pytest.mark.cpu
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a fork is unsafe anyway")
@pytest.mark.parametrize(("parent", "expected"), [("used", 'get_context("spawn")'), ("imported", "True")])
def test_a_fork_is_refused_only_if_its_parent_had_used_jax(parent, expected):
    command = [sys.executable, "-c", SCRIPT, parent, EXAMPLES / "holzinger.csv"]
    assert expected in subprocess.run(command, capture_output=True, text=True, check=True).stdout
