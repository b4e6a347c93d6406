"""Tells the failures that we mean to catch from exceptions that only pass through our code.

Python runs a signal handler between any two steps of the main thread, so its exception, of any
type, can come out of any call. It belongs to the trainer, and must never select a slower route.
"""

import contextlib
import signal
from collections.abc import Iterator
from types import FrameType

LIBRARY_ERRORS: tuple[type[Exception], ...] = (
    *(ArithmeticError, AssertionError, AttributeError, BufferError, LookupError, MemoryError),
    *(OSError, RuntimeError, TypeError, ValueError, Warning),
)
"""What torch, NumPy, pandas, Pillow and our core raise for arguments that they refuse."""


def _was_given(frame: FrameType, interrupted: FrameType) -> bool:
    for value in frame.f_locals.values():
        if value is interrupted or (type(value) is tuple and value and value[-1] is interrupted):
            return True
    return False


def is_interruption(error: BaseException) -> bool:
    """A handler is known by its code, or by its argument, since it may have removed itself."""
    if not isinstance(error, Exception):
        return True
    link = error.__traceback__
    if link is None or link.tb_next is None:
        return False
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(handler, "__code__", None) for handler in handlers if callable(handler)}
    while (inner := link.tb_next) is not None:
        if inner.tb_frame.f_code in codes or _was_given(inner.tb_frame, link.tb_frame):
            return True
        link = inner
    return False


def pass_on_interruption(error: BaseException) -> None:
    """The first line of an `except` clause that does not raise the error again as it is."""
    if is_interruption(error):
        raise error


@contextlib.contextmanager
def tolerating(*kinds: type[Exception]) -> Iterator[None]:
    """As `contextlib.suppress`, but not for interruptions."""
    try:
        yield
    except kinds as error:
        if is_interruption(error):
            raise
