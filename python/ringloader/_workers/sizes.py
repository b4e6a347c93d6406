"""How large a slot a worker gets, before anyone knows its batch."""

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
