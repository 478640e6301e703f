import gc
import os
import tempfile
from pathlib import Path

import jax
import pandas as pd
import pytest

from mnlfa_lang.engine.runtime.cache import compiler_options
from mnlfa_lang.engine.runtime.devices import devices_of

EXAMPLES = Path(__file__).parents[1] / "examples"
QUICK_COMPILING = (
    "xla_cpu_use_fusion_emitters",
    "xla_cpu_parallel_codegen_split_count",
    "xla_backend_optimization_level",
)


@pytest.fixture
def compilations():
    """A list that grows by one for each program that JAX traces or compiles."""
    events = []

    def record(event, duration, **details):
        if event.endswith(("backend_compile_duration", "jaxpr_trace_duration")):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture
def pupils():
    return pd.read_csv(EXAMPLES / "holzinger.csv")


@pytest.fixture
def adolescents():
    return pd.read_csv(EXAMPLES / "delinquency.csv")


def pytest_runtest_setup(item):
    gc.collect()
    gc.freeze()  # to go through what earlier tests have compiled can take each later collection a second
    if item.get_closest_marker("cpu") and devices_of(None).accelerated:
        pytest.skip("it is about how the CPU computes")


def pytest_configure(config):
    """The run's workers and subprocesses share kernels, but not with the user or with an earlier run."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["MNLFA_CACHE"] = folder.name
        # The tests' own JAX code then compiles as quickly as the kernels. XLA aborts on a flag that it lacks.
        flags = [
            f"--{name}={value}".lower() for name, value in compiler_options("cpu").items() if name in QUICK_COMPILING
        ]
        os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")]).strip()
