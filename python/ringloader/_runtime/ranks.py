"""This process's place in a distributed job."""

import functools
import os
import re
from pathlib import Path

import torch.distributed as dist

from ringloader import _core
from ringloader._compat.fallbacks import tolerating
from ringloader._compat.names import is_spawned_by_torch

_HAS_RANKS = dist.is_available()


def rank_and_world_size() -> tuple[int, int]:
    """From the process group, or else from torchrun's variables."""
    if _HAS_RANKS and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    rank, size = os.getenv("RANK", ""), os.getenv("WORLD_SIZE", "")
    is_set = rank.isdecimal() and size.isdecimal() and int(rank) < int(size)
    return (int(rank), int(size)) if is_set else (0, 1)


def _family_and_command(process: Path) -> tuple[bytes, bytes] | None:
    with tolerating(OSError):  # It has ended, or is another user's.
        parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
        return parent, re.sub(rb"\d+", b"", (process / "cmdline").read_bytes())
    return None


def _spawned_together(world_size: int) -> int:
    """How many processes `torch.multiprocessing.spawn` has started with this one, or else 0."""
    if not is_spawned_by_torch():
        return 0
    own = _family_and_command(Path("/proc/self"))
    count = sum(own == _family_and_command(other) for other in Path("/proc").glob("[0-9]*"))
    return 0 if own is None else min(count, world_size) if world_size > 1 else count


@functools.lru_cache(1)
def _tell_the_core(pid: int, world_size: int) -> tuple[int, int]:
    _core.note_ranks(world_size, _spawned_together(world_size))
    return pid, world_size


def note_ranks() -> object:
    """Ranks share the machine, also unseen by its variables. The result differs after a fork."""
    is_distributed = _HAS_RANKS and dist.is_initialized()
    return _tell_the_core(os.getpid(), dist.get_world_size() if is_distributed else 1)
