import os
import subprocess
import sys

import pytest
from conftest import EXAMPLES

import mnlfa_lang as mnlfa

# JAX calls the listener whenever it compiles, which shows how many threads BLAS has in the middle of the work.
PROGRAM = """
import os, sys, jax, threadpoolctl, mnlfa_lang as mnlfa
seen = set()
def note(*details, **more):
    seen.update(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
def report():
    print(min(seen), len(os.listdir(os.environ["MNLFA_CACHE"])))
    seen.clear()
import scipy.linalg
threadpoolctl.threadpool_limits(2)
jax.monitoring.register_event_duration_secs_listener(note)
ir = mnlfa.lower("f =~ DS1..DS3; f ~ age", sys.argv[1])
program = mnlfa.compile(ir, sys.argv[1])
program.loglik(program.start)
report()
mnlfa.configure(limit_blas=False, kernel_cache=False)
mnlfa.fit("f =~ DS1..DS3", sys.argv[1])
report()
mnlfa.configure()
mnlfa.fit("f =~ DS1..DS8", sys.argv[1])
report()
"""


@pytest.mark.cpu
def test_only_a_fit_with_the_default_settings_limits_blas_and_touches_the_cache(tmp_path):
    environment = os.environ | {"MNLFA_CACHE": str(tmp_path), "OMP_NUM_THREADS": "2"}
    found = subprocess.check_output([sys.executable, "-c", PROGRAM, EXAMPLES / "delinquency.csv"], env=environment)
    assert found.decode().splitlines() == ["2 0", "2 0", "1 1"]


def test_a_word_is_not_taken_for_true():
    with pytest.raises(mnlfa.OptionError, match="True or False"):
        mnlfa.configure(kernel_cache="off")
