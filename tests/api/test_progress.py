import io
import sys
import time

import pytest

from mnlfa_lang import progress


@pytest.mark.parametrize(("terminal", "quiet", "shown"), [(True, 0.01, True), (False, 0.01, False), (True, 60, False)])
def test_progress_needs_a_terminal_and_a_wait(monkeypatch, terminal, quiet, shown):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    with progress.progress("Outer") as advance, progress.progress("Inner") as nested:
        time.sleep(0.15)
        advance("halfway")
        nested("hidden")
    assert bool(screen.getvalue()) == ("Outer" in screen.getvalue()) == shown
    assert "Inner" not in screen.getvalue()
