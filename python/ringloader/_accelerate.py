"""Carries a loader's options over to the stock loader that accelerate builds in its place."""

import functools
import inspect
import sys
import warnings
from typing import Any

import torch.utils.data

from ._engine import engine_of
from ._options import own_options
from ._reports import Explanation, Stats

_MODULE = "accelerate.data_loader"
_DEFAULTS = {
    "num_threads": None,
    "on_error": "raise",
    "cache": "auto",
    "cache_bytes": None,
    "fetch_threads": 1,
    "remote": None,
}


class Rebuilt(torch.utils.data.DataLoader[Any]):
    """It has no `state_dict`, which accelerate would call for each batch."""

    _has_options = True

    def explain(self) -> Explanation:
        return engine_of(self).explain(self)  # type: ignore[arg-type]

    def stats(self) -> Stats:
        return engine_of(self).report(self)  # type: ignore[arg-type]

    def _get_iterator(self) -> Any:
        return engine_of(self).iterate(self)  # type: ignore[arg-type]


def _loader_being_replaced() -> Any:
    """By `prepare_data_loader` or `skip_first_batches`. Callers import those by name."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") in (__name__, _MODULE):
        if (loader := frame.f_locals.get("dataloader")) is not None:
            return getattr(loader, "base_dataloader", loader)
        frame = frame.f_back
    return None


def _carry_over(old: Any, new: Any) -> None:
    if not (own := own_options(old)):
        return
    names = [*_DEFAULTS, *(("_moves", "device") if "_moves" in own else ())]
    options = {name: own[name] for name in names if name in own}
    if type(new) is torch.utils.data.DataLoader:
        new.__class__ = Rebuilt
        vars(new).update(options)
    elif lost := [n for n in options if n != "_moves" and options[n] != _DEFAULTS.get(n)]:
        message = f"accelerate loads with a {type(new).__name__}, without {', '.join(lost)}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def follow_accelerate() -> None:
    """It does nothing unless accelerate has been imported."""
    adapter: Any = getattr(sys.modules.get(_MODULE), "DataLoaderAdapter", None)
    if adapter is None or hasattr(original := adapter.__init__, "carries_options"):
        return

    @functools.wraps(original)
    def initialise(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        _carry_over(_loader_being_replaced(), self.base_dataloader)

    initialise.carries_options = True  # type: ignore[attr-defined]
    adapter.__init__ = initialise


class NotYetPrepared:
    """`Accelerator.prepare` reads this attribute first, so it may be imported after the loader."""

    def __get__(self, loader: object, owner: type) -> bool:
        follow_accelerate()
        return False
