"""What the package may do to the process and the disk of a program that embeds it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from mnlfa_lang.errors import OptionError

_settings = {"limit_blas": True, "kernel_cache": True}
_as_guest = ContextVar("as_guest", default=False)


def configure(*, limit_blas: bool = True, kernel_cache: bool = True) -> None:
    """Say what fits and analyses may do outside their results. It holds for all threads of this process.

    Parameters
    ----------
    limit_blas : bool
        Hold the process's BLAS libraries to one thread while computing, as their idle threads spin and starve JAX's.
    kernel_cache : bool
        Read and write compiled kernels, as pickles, in the user's cache folder. If not, each process compiles its own.

    Examples
    --------
    >>> import mnlfa_lang as mnlfa
    >>> mnlfa.configure(limit_blas=False, kernel_cache=False)
    >>> mnlfa.configure()  # the defaults again
    """
    if not (isinstance(limit_blas, bool) and isinstance(kernel_cache, bool)):
        raise OptionError("configure takes only True or False", "To move the cache, set MNLFA_CACHE to a folder.")
    _settings.update(limit_blas=limit_blas, kernel_cache=kernel_cache)


def allows(setting: Literal["limit_blas", "kernel_cache"]) -> bool:
    return _settings[setting] and not _as_guest.get()


@contextmanager
def as_guest() -> Iterator[None]:
    """Both settings are off for the work inside, whatever other threads do meanwhile."""
    token = _as_guest.set(True)
    try:
        yield
    finally:
        _as_guest.reset(token)
