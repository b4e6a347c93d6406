"""Errors and warnings about single samples."""

import os
import warnings
from typing import TypeAlias

from ringloader import _core
from ringloader._compat.fallbacks import pass_on_interruption

FilePath: TypeAlias = str | bytes | os.PathLike[str]


def describe_location(path: FilePath) -> str:
    """Of a path or a URL, without any secret in that."""
    name = os.fsdecode(path).encode(errors="backslashreplace").decode()
    return _core.redacted(name.replace("\0", "\\0")) if "://" in name else name


def describe(path: FilePath, index: object) -> str:
    name = "" if path is None else describe_location(path)
    return f"{name} (sample {index})" if name else f"sample {index}"


def add_note(error: Exception, note: str) -> None:
    """As `error.add_note` of Python 3.11 and later."""
    vars(error).setdefault("__notes__", []).append(note)


def with_source(error: Exception, source: str, advice: str = "") -> Exception:
    """An error of the same type whose message says which sample it is about."""
    pass_on_interruption(error)
    system = error if isinstance(error, OSError) and error.errno is not None else None
    cause = str(system.strerror if system else error).rstrip(".")
    message = f"{source}: {cause or type(error).__name__}. {advice}".rstrip()
    try:
        renewed = type(error)(*((system.errno, message, system.filename) if system else (message,)))
    except TypeError:  # It takes other arguments, as UnicodeEncodeError does.
        error.__cause__ = RuntimeError(message)
        add_note(error, f"It is about {source}. {advice}".rstrip())
        return error
    renewed.__cause__ = error
    return renewed


def describe_skip(error: Exception, source: str) -> str:
    notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()) if source not in note)
    return f"ringloader skipped {source}: {type(error).__name__}: {error}{notes}"


def warn(message: str, stacklevel: int = 2) -> None:
    """That something is lost, such as a sample or a saved place. Mere advice goes to the logger."""
    warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 1)


NO_GOOD_SAMPLE = "No sample of this batch could be loaded, so there is nothing to return."
