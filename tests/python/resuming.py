"""A trainer that saves and resumes. As a script, it is the one that `check_a_killed_run` kills."""

import json
import os
import random
import signal
import subprocess
import sys

import numpy as np
import torch
from torchvision.datasets import ImageFolder

import ringloader
from parity import assert_same, training_chain

END = "end of the epoch"


def seed_all(seed):
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def globals_now():
    return torch.get_rng_state(), random.getstate(), np.random.get_state()


def set_globals(states):
    torch.set_rng_state(states[0])
    random.setstate(states[1])
    np.random.set_state(states[2])


def events(loader, first_epoch=0, epochs=3, limit=None):
    """Batches, errors' types and epochs' ends. It draws between them, as dropout does."""
    for epoch in range(first_epoch, epochs):
        for owner in (loader.sampler, loader.dataset):
            if hasattr(owner, "set_epoch"):
                owner.set_epoch(epoch)
        iterator = iter(loader)
        for _ in range(10**9 if limit is None or epoch else limit):
            try:
                event = next(iterator)
            except StopIteration:
                break
            except KeyError:
                event = KeyError
            torch.rand(3)
            yield event
        if limit is None or epoch:
            yield END


def stop(loader):
    if loader._iterator is not None:
        loader._iterator._shutdown_workers()


def check_resuming(make, path, cuts=None, ours=None, **options):
    """`make` takes a loader's class and options. Each cut's loader resumes the one before."""
    seed_all(0)
    stock = make(torch.utils.data.DataLoader)
    expected, final = list(events(stock, **options)), torch.get_rng_state()
    stop(stock)
    ends = [at for at, event in enumerate(expected, 1) if event is END]
    cuts = cuts or sorted({1, 2, ends[0] - 1, ends[0], ends[0] + 1, ends[-2] + 3})
    seed_all(0)
    loader, got = make(ringloader.DataLoader, **ours or {}), []
    for cut in [*cuts, None]:
        epoch = sum(event is END for event in got)
        if limit := options.get("limit"):
            epoch += len(got) > limit
        running = events(loader, epoch, **options)
        for event in running:
            got.append(event)
            if len(got) == cut:
                break
        assert loader.explain().path == path
        stats = loader.stats()
        assert (stats.native_batches > 0) == (path == "native") or not stats.batches
        if cut is not None:
            state, states = json.dumps(loader.state_dict()), globals_now()
            running.close()
            stop(loader)
            seed_all(cut + 100)
            loader = make(ringloader.DataLoader, **ours or {})
            loader.load_state_dict(json.loads(state))
            set_globals(states)
    stop(loader)
    assert_same(got, expected)
    assert torch.equal(torch.get_rng_state(), final)


def collate(samples):
    return torch.utils.data.default_collate(samples)


def main(root, folder, path, killed_at):
    """`path` may be "remote", which is the native one in Ray's actors."""
    seed_all(int(killed_at))  # Only the first run's seed counts.
    custom = {"hybrid": {"collate_fn": collate}, "remote": {"remote": ringloader.Ray(2)}}
    dataset = ImageFolder(root, training_chain())
    loader = ringloader.DataLoader(dataset, 4, True, num_workers=3, **custom.get(path, {}))
    saved = {"step": 0, "epoch": 0}
    if os.path.exists(checkpoint := os.path.join(folder, "checkpoint.pt")):
        saved = torch.load(checkpoint, weights_only=True)
        loader.load_state_dict(saved["loader"])
        torch.set_rng_state(saved["torch"])
    explanation = loader.explain()
    assert explanation.path == path.replace("remote", "native")
    assert ("Ray actors" in repr(explanation)) == (path == "remote")
    epoch = saved["epoch"]
    for step, event in enumerate(events(loader, epoch), saved["step"] + 1):
        torch.save(event, os.path.join(folder, f"{step}.pt"))
        epoch += event is END
        state = {"loader": loader.state_dict(), "torch": torch.get_rng_state()}
        torch.save({"step": step, "epoch": epoch, **state}, checkpoint)
        if step == int(killed_at):
            os.kill(os.getpid(), signal.SIGKILL)


def check_a_killed_run(photos, folder, path, **variables):
    """It is killed in the second epoch, and a new process goes on to the end of the third."""
    command, environment = [sys.executable, __file__, photos, folder, path], os.environ | variables
    runs = [subprocess.run([*command, step], env=environment, check=False) for step in ("18", "0")]
    assert [run.returncode for run in runs] == [-signal.SIGKILL, 0]
    dataset = ImageFolder(photos, training_chain())
    seed_all(18)
    expected = list(events(torch.utils.data.DataLoader(dataset, 4, True, num_workers=3)))
    assert_same([torch.load(folder / f"{step}.pt") for step in range(1, 40)], expected)


if __name__ == "__main__":
    main(*sys.argv[1:])
