"""Standard output and standard error, either of which can fill up or be closed."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from mnlfa_lang.errors import OptionError


@contextlib.contextmanager
def standard_output() -> Iterator[TextIO]:
    """Yield standard output and flush it. A failure to write, other than a closed pipe, becomes an `OptionError`."""
    try:
        try:
            yield sys.stdout
        finally:
            sys.stdout.flush()
    except OSError as error:
        # What is still in the buffer would fail again when the program ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise OptionError(f"cannot write to standard output: {error.strerror}", "Send it to another place.") from None


def tell(message: object) -> None:
    """Print a message on standard error. Where that fails there is nowhere to say so, and the work goes on."""
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr)
