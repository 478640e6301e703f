"""Ctrl-C while XLA compiles or computes, when Python runs no signal handler."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

INTERRUPTED = 130
GRACE_SECONDS = 0.5  # to unwind in the usual way, which removes unfinished files


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """After Ctrl-C the process ends, without waiting for native code or other threads."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        yield
        return
    interrupted = threading.Event()
    reader, writer = socket.socketpair()

    def unwind(number: int, frame: FrameType | None) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    def watch() -> None:
        while reader.recv(1)[0] != signal.SIGINT:
            pass
        time.sleep(GRACE_SECONDS)
        os._exit(INTERRUPTED)

    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    signal.signal(signal.SIGINT, unwind)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        if interrupted.is_set():
            os._exit(INTERRUPTED)
