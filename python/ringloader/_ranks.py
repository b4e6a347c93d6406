"""This process's place in a distributed job."""

import os

import torch.distributed as dist


def rank_and_world_size() -> tuple[int, int]:
    """From the process group, or else from torchrun's variables."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    rank, size = os.getenv("RANK", ""), os.getenv("WORLD_SIZE", "")
    is_set = rank.isdecimal() and size.isdecimal() and int(rank) < int(size)
    return (int(rank), int(size)) if is_set else (0, 1)
