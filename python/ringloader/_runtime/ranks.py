"""This process's place in a distributed job."""

import functools
import os
import re
from pathlib import Path

import torch.distributed as dist

from ringloader import _core
from ringloader._compat.fallbacks import tolerating
from ringloader._compat.names import is_spawned_by_torch


def rank_and_world_size() -> tuple[int, int]:
    """From the process group, or else from torchrun's variables."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    rank, size = os.getenv("RANK", ""), os.getenv("WORLD_SIZE", "")
    is_set = rank.isdecimal() and size.isdecimal() and int(rank) < int(size)
    return (int(rank), int(size)) if is_set else (0, 1)


def _family_and_command(process: Path) -> tuple[bytes, bytes] | None:
    with tolerating(OSError):  # It has ended, or is another user's.
        parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
        return parent, re.sub(rb"\d+", b"", (process / "cmdline").read_bytes())
    return None


@functools.lru_cache(1)
def _spawned_together(pid: int, world_size: int) -> int:
    """How many processes `torch.multiprocessing.spawn` has started with this one, or else 0."""
    if not is_spawned_by_torch():
        return 0
    own = _family_and_command(Path("/proc/self"))
    count = sum(own == _family_and_command(other) for other in Path("/proc").glob("[0-9]*"))
    return 0 if own is None else min(count, world_size) if world_size > 1 else count


def note_ranks() -> tuple[int, int]:
    """Tells the core of ranks that no environment variable shows, as they share the machine."""
    size = dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
    sizes = size, _spawned_together(os.getpid(), size)
    _core.note_ranks(*sizes)
    return sizes
