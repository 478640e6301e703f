"""The limits on a model's size, which are wider for one that only scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

BANK_FACTOR = 10
_factor: ContextVar[int] = ContextVar("size_factor", default=1)


def allowed(limit: int) -> int:
    """What a limit on models that are fitted comes to for the model now being read."""
    return limit * _factor.get()


@contextmanager
def item_bank_limits() -> Iterator[None]:
    """Let larger models be read and lowered. Scoring needs no information matrix, whose size sets the usual limits."""
    token = _factor.set(BANK_FACTOR)
    try:
        yield
    finally:
        _factor.reset(token)
