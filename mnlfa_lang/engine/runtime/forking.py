"""Refuses to compute in a fork of a process that had used JAX, which would wait for threads that are gone."""

import contextlib
import functools
import os
import threading
import time

import jax
import numpy as np

from mnlfa_lang.about import FIRST_TO_IMPORT_JAX
from mnlfa_lang.engine.runtime.cache import cpu
from mnlfa_lang.errors import ForkedProcess

IDLE_SECONDS = 4  # in a row, after which a trial computation is taken to hang
IDLE_CPU_SECONDS = 0.002  # in one second; a busy machine slows the trial, but does not stop it
TRIAL_SIZE = 2**16  # enough for JAX to hand the work to its threads


def refuse_fork() -> None:
    """Raise `ForkedProcess` if JAX cannot run in this process."""
    process = os.getpid()
    may_be_fork = hasattr(os, "fork") and process != FIRST_TO_IMPORT_JAX
    if _first_to_compute() != process or (may_be_fork and _hangs(_trial())):
        remedy = 'Start the workers afresh: ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        raise ForkedProcess("JAX cannot run in a process forked from one that has used it", remedy)


@functools.cache
def _first_to_compute() -> int:
    return os.getpid()


@functools.cache
def _trial() -> threading.Thread:
    """JAX does not tell whether it ran before a fork, and this package may be imported after one. So it is tried."""
    device = cpu()

    def compute() -> None:
        with contextlib.suppress(Exception), jax.default_device(device):  # the real work reports any other trouble
            jax.jit(lambda values: values + 1)(np.zeros(TRIAL_SIZE, np.float32)).block_until_ready()

    thread = threading.Thread(target=compute, daemon=True)
    thread.start()
    return thread


def _hangs(trial: threading.Thread) -> bool:
    idle = 0
    while trial.is_alive() and idle < IDLE_SECONDS:
        before = time.process_time()
        trial.join(1)
        idle = idle + 1 if time.process_time() - before < IDLE_CPU_SECONDS else 0
    return trial.is_alive()
