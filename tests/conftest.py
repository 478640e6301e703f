import gc
import os
import tempfile
from pathlib import Path

import jax
import pandas as pd
import pytest

from mnlfa_lang.engine.runtime.devices import devices_of

EXAMPLES = Path(__file__).parents[1] / "examples"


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
def frozen_heap():
    """For timed refusals. One collection of what earlier tests have compiled can take a second by itself."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def pupils():
    return pd.read_csv(EXAMPLES / "holzinger.csv")


@pytest.fixture
def adolescents():
    return pd.read_csv(EXAMPLES / "delinquency.csv")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu") and devices_of(None).accelerated:
        pytest.skip("it is about how the CPU computes")


def pytest_configure(config):
    """The run's workers and subprocesses share kernels, but not with the user or with an earlier run."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["MNLFA_CACHE"] = folder.name
