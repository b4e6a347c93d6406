"""What a loader keeps from epoch to epoch for its backends."""

from ringloader import _core
from .cache import Cache
from .delivery.pinning import accelerator_type
from .meter import Meter
from .options import Options

_FIRST_CAPACITY = 256 << 20


class SlotSizes:
    """Guesses what the next batch needs. A slot costs only addresses where it is not written."""

    def __init__(self) -> None:
        self._largest: float | None = None

    def note(self, needed: int) -> None:
        self._largest = max(needed, (self._largest or 0) * 0.999)

    def capacity(self) -> int:
        if self._largest is None:
            return _FIRST_CAPACITY
        return 1 << int(2 * self._largest).bit_length() if self._largest >= 1024 else 0


class Resources:
    are_new = True  # Whether plain stock has yet to use them.

    def __init__(self, options: Options, prefetch_factor: int, meter: Meter, cache: Cache) -> None:
        self.options, self.meter, self.cache = options, meter, cache
        self.ring, self.slot_sizes, self.depth = _core.Ring(), SlotSizes(), prefetch_factor + 1
        self.skip = options.on_error == "skip"
        self.sends_codes = options.device is not None and options.device.type == accelerator_type()
        """Whether images may be left to the delivery as `CodedImages`."""
        self.threads = count = options.num_threads or _core.default_thread_count()
        # The consumer helps with a batch that it waits for.
        self.gatherer = _core.Gatherer(self.ring, max(count - 1, int(self.depth > 1)), count)
