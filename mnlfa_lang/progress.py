"""A progress line on standard error, for work that takes over a second, on terminals only."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

QUIET_SECONDS = 1.0
_inside: ContextVar[bool] = ContextVar("inside_progress", default=False)

Advance = Callable[[str], None]


@contextmanager
def progress(task: str, total: int | None = None) -> Iterator[Advance]:
    """Yield a function to call after each step, with a status. Work nested in other work stays silent."""
    if _inside.get() or not (sys.stderr and sys.stderr.isatty()):
        yield lambda status: None
        return
    from tqdm import tqdm

    layout = None if total else "{desc}: step {n} [{elapsed}{postfix}]"
    bar = tqdm(desc=task, total=total, delay=QUIET_SECONDS, leave=False, bar_format=layout, miniters=0)
    finished = threading.Event()

    def keep_ticking() -> None:  # compilation takes no steps
        while not finished.wait(0.25):
            bar.update(0)

    def advance(status: str) -> None:
        bar.set_postfix_str(status, refresh=False)
        bar.update()

    ticker = threading.Thread(target=keep_ticking, daemon=True)
    ticker.start()
    token = _inside.set(True)
    try:
        yield advance
    finally:
        _inside.reset(token)
        finished.set()
        ticker.join()
        bar.close()
