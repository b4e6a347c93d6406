"""Kills a torchrun job at random steps, restarts it on 1 to 4 ranks, and checks its samples.

The job has two loaders: one with a DistributedSampler, and one of shards whose cls counts from 0.
Only the first rank's states are kept, at every third step.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path


def train(shards, folder, killed_after):
    import torch
    import torch.distributed as dist
    from torch.utils import data

    from parity import training_chain
    from ringloader import DataLoader
    from ringloader.datasets import TarShards

    dist.init_process_group("gloo")
    stream = TarShards(shards, training_chain(4), shuffle=9, seed=1)
    stream._count()
    table = data.TensorDataset(torch.arange(sum(stream.counts)))
    options = {"batch_size": 2, "num_workers": 1 + dist.get_world_size() % 2}
    loaders = [
        DataLoader(table, sampler=data.DistributedSampler(table), **options),
        DataLoader(stream, **options),
    ]
    checkpoint, trained = folder / "checkpoint.json", [[], []]
    if checkpoint.exists():
        saved = json.loads(checkpoint.read_text())
        trained = saved["trained"]
        for loader, state in zip(loaders, saved["states"], strict=True):
            loader.load_state_dict(state)
    iterators = [*map(iter, loaders)]
    for step in range(1, 10**9):
        own = [next(iterator, [torch.zeros(0)])[-1].tolist() for iterator in iterators]
        everyones = [None] * dist.get_world_size()
        dist.all_gather_object(everyones, own)
        for number, seen in enumerate(trained):
            seen += [sample for each in everyones for sample in each[number]]
        if dist.get_rank() == 0 and (not any(own) or (step % 3 == 0 and all(own))):
            saved = {"trained": trained, "states": [loader.state_dict() for loader in loaders]}
            (folder / "draft").write_text(json.dumps(saved | {"length": len(table)}))
            (folder / "draft").replace(checkpoint)
        dist.barrier()
        if step == killed_after and dist.get_rank() == dist.get_world_size() - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if not any(own):
            return dist.destroy_process_group()
    return None


def supervise(arguments):
    choose, padding, ranks = random.Random(arguments.seed), 0, 0
    for step in [*(choose.randint(3, 8) for _ in range(arguments.kills)), 0]:
        ranks = choose.choice([n for n in range(1, arguments.most_ranks + 1) if n != ranks])
        options = [f"--nproc-per-node={ranks}", f"--master-port={arguments.port}"]
        command = [sys.executable, "-m", "torch.distributed.run", *options, __file__]
        command += [arguments.shards, arguments.folder, f"--killed-after={step}"]
        environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
        assert "SIGKILL" in done.stderr if step else done.returncode == 0, done.stderr
        padding += ranks - 1
        print(f"{ranks} ranks, killed after step {step or 'none'}")
    saved = json.loads((arguments.folder / "checkpoint.json").read_text())
    for seen, most in zip(map(Counter, saved["trained"]), (ranks - 1, padding), strict=True):
        assert seen.keys() == set(range(saved["length"]))
        assert seen.total() - len(seen) <= most
        print(f"all {len(seen)} samples, and {seen.total() - len(seen)} of padding")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards")
    parser.add_argument("folder", type=Path)
    for name, default in {
        "kills": 10,
        "most-ranks": 4,
        "seed": 0,
        "port": 29500,
        "killed-after": None,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    if given.killed_after is None:
        supervise(given)
    else:
        train(given.shards, given.folder, given.killed_after)
