"""The two messages between the trainer and a worker. They travel as plain tuples."""

from typing import NamedTuple

Span = tuple[bool, int, int]
"""Whether the bytes are in the worker's spill file and not in the slot; their offset and size."""


class Task(NamedTuple):
    number: int
    slot_offset: int
    slot_capacity: int
    """0 if there is no slot."""
    pickled: bytes | int
    """What stock put in the index queue. If it is long, its size at the start of the slot."""


class Reply(NamedTuple):
    number: int
    """Of the task. A worker may leave earlier ones unanswered."""
    used: int
    """Bytes of the slot."""
    pickled: bytes | Span
    """What stock put in the result queue, and the change to the worker's record."""
    buffers: list[Span]
    storages: tuple[bytes | Span, int] | None
    """The pickle of those that were set aside, and how many of the last buffers belong to that."""
    work: tuple[float, ...]
