"""How code gives up a fast route: with a reason, in the log, and never for an interruption.

Python runs a signal handler between any two steps of the main thread, so its exception, of any
type, can come out of any call. It belongs to the trainer, and must never select a slower route.
"""

import contextlib
import functools
import logging
import signal
from collections.abc import Callable
from types import FrameType
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
logger = logging.getLogger("ringloader")
LIBRARY_ERRORS: tuple[type[Exception], ...] = (
    *(ArithmeticError, AssertionError, AttributeError, BufferError, LookupError, MemoryError),
    *(OSError, RuntimeError, TypeError, ValueError, Warning),
)
"""What torch, NumPy, pandas, Pillow and our core raise for arguments that they refuse."""


class Reason(str):
    """Why a fast route cannot be taken, and the line of the user's code that it is about."""

    line: str

    def __new__(cls, text: str, line: str = "") -> "Reason":
        reason = super().__new__(cls, text)
        reason.line = line
        return reason


class NotNative(Exception):
    """A fast route cannot be taken. The message completes "python, because ..."."""

    def reason(self) -> Reason:
        return self.args[0] if self.args and type(self.args[0]) is Reason else Reason(str(self))


class Unproved(NotNative):
    """The message is a predicate, such as "calls cv2.imread". Whoever knows its subject adds it."""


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
    """The first line of an `except` clause that raises another error in place of this one."""
    if is_interruption(error):
        raise error


def note_fallback(error: BaseException, is_planned: bool = True) -> None:
    """The first line of an `except` clause that goes on by another route.

    An error that is not planned is a bug of ours, or a library that we do not know.
    """
    pass_on_interruption(error)
    message = "Falling back after %r" if is_planned else "Falling back after an unexpected %r"
    logger.debug(message, error, exc_info=error, extra={"is_planned": is_planned}, stacklevel=2)


# These are no generators, whose frames would lie on a cycle with the error and all its callers.
class tolerating(contextlib.suppress):
    """As `contextlib.suppress`, but with `note_fallback`."""

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if error is None or not super().__exit__(kind, error, traceback):
            return False
        note_fallback(error)
        return True


class refusing(contextlib.AbstractContextManager[None]):
    """Turns a library's error into a refusal. The `message` may quote its {name} and {error}."""

    def __init__(self, message: str, refusal: type[NotNative] = NotNative) -> None:
        self._message, self._refusal = message, refusal

    def __exit__(self, kind: Any, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, LIBRARY_ERRORS) and not is_interruption(error):
            message = self._message.replace("{name}", kind.__name__).replace("{error}", str(error))
            raise self._refusal(message) from error


def never_fails(planner: Callable[P, T]) -> Callable[P, T]:
    """An object that upsets the planner is one more that it has no proof for."""

    @functools.wraps(planner)
    def guarded(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return planner(*arguments, **keywords)
        except NotNative:
            raise
        except Exception as error:
            note_fallback(error, is_planned=False)
            raise NotNative(f"reading it raises {type(error).__name__}: {error}") from error

    return guarded
