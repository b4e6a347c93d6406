"""One cache for the ranks of a job."""

import contextlib
import json
import multiprocessing
import os
import random
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torchvision.datasets import ImageFolder

import ringloader
from parity import assert_same, drain, picture, training_chain

COUNT = 12
PIXEL_BYTES = 3 * 120 * 160
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


def write_files(root, first_seed=0, **options):
    (root / "a").mkdir(exist_ok=True)
    for number in range(COUNT):
        picture(120, 160, first_seed + number).save(root / "a" / f"{number:02}.jpg", **options)
    time.sleep(0.05)
    return root


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path, quality=95)


def _serve(pipe, root, options):
    dataset, loader = ImageFolder(root, training_chain()), None
    while (message := pipe.recv()) is not None:
        environment, is_endless = message
        os.environ.update(environment)
        loader = loader or ringloader.DataLoader(dataset, 4, **options)
        before, results = loader.stats().cache_hits, []
        for each in (loader, torch.utils.data.DataLoader(dataset, 4)):
            torch.manual_seed(0)
            results.append(drain(each))
        assert_same(*results)
        pipe.send((loader.stats().cache_hits - before, loader.stats().cache_bytes))
        while is_endless:  # It joins and leaves, and answers others, until it is killed.
            loader = None
            drain(loader := ringloader.DataLoader(dataset, 4, **options))


class Rank:
    def __init__(self, root, options):
        self._pipe, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=_serve, args=(theirs, root, options))
        self.process.start()
        theirs.close()

    def epoch(self, environment, is_endless=False):
        """Compares it with stock's, and returns its hits."""
        self._pipe.send((environment, is_endless))
        hits, self.held = self._pipe.recv()
        return hits

    def kill(self):
        self.process.kill()
        self.process.join()


@pytest.fixture
def start(root):
    with contextlib.ExitStack() as stack:

        def start(**options):
            stack.callback((rank := Rank(root, options)).kill)
            return rank

        yield start


def new_job():
    return {"WORLD_SIZE": "4", "MASTER_ADDR": "localhost", "MASTER_PORT": uuid.uuid4().hex}


@pytest.mark.parametrize(
    ("job", "name"),
    [
        ({"LOCAL_WORLD_SIZE": "4", "MASTER_ADDR": "node-0"}, "MASTER_PORT"),
        ({"SLURM_NTASKS": "4", "SLURM_STEP_ID": "0"}, "SLURM_JOB_ID"),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, "PMIX_NAMESPACE"),
    ],
)
def test_ranks_share_a_cache_and_jobs_do_not(start, job, name):
    one, other = ({**job, name: uuid.uuid4().hex} for _ in range(2))
    assert [start().epoch(each) for each in (one, other, one)] == [0, 0, COUNT]


def test_the_scope_widens_and_narrows_it(start):
    size = {"cache_bytes": random.SystemRandom().randrange(1 << 24, 1 << 28)}
    assert [start(**size).epoch({}) for _ in range(2)] == [0, 0]
    assert [start(cache_scope="user", **size).epoch(job) for job in ({}, new_job())] == [0, COUNT]
    job = new_job()
    assert [start(cache_scope="process").epoch(job) for _ in range(2)] == [0, 0]
    with pytest.raises(ValueError, match=r"cache_scope should be .* but got 'node'"):
        ringloader.DataLoader([1], cache_scope="node")


def test_ranks_have_one_budget(start):
    job, room = new_job(), int(5.5 * PIXEL_BYTES)
    ranks = [start(cache="pixels", cache_bytes=room) for _ in range(3)]
    for rank in ranks:
        rank.epoch(job)
    assert 5 * PIXEL_BYTES < ranks[1].held == ranks[2].held <= room


def test_a_process_that_becomes_a_rank_joins_the_others(start):
    first, job = start(), new_job()
    assert [first.epoch({}), start().epoch(job), first.epoch(job)] == [0, 0, COUNT]
    assert first.held > 0


def test_the_cache_outlives_any_rank_but_not_the_last(start):
    job, ranks = new_job(), [start(), start(), start()]
    assert [ranks[0].epoch(job), ranks[1].epoch(job)] == [0, COUNT]
    ranks[0].kill()
    assert [ranks[1].epoch(job), ranks[2].epoch(job)] == [COUNT, COUNT]
    for rank in ranks:
        rank.kill()
    assert start().epoch(job) == 0


def test_a_rank_that_is_killed_at_any_moment_harms_no_other(start, root):
    job, choose = new_job(), random.Random(0)
    options = {"cache": "pixels", "cache_bytes": 3 * COUNT * PIXEL_BYTES}  # It is soon outdated.
    survivor = start(**options)
    for _ in range(8):
        (victim := start(**options)).epoch(job, is_endless=True)
        for _ in range(choose.randrange(1, 40)):  # So that the victim keeps writing.
            with open(root / "a" / f"{choose.randrange(COUNT):02}.jpg", "ab") as file:
                file.write(b"\0")
            time.sleep(0.001)
        victim.kill()
        assert COUNT in [survivor.epoch(job) for _ in range(3)]


def test_the_files_of_a_killed_job_do_not_keep_an_outdated_cache_in_use(start, root):
    job, room = new_job(), int(1.5 * COUNT * PIXEL_BYTES)
    killed, survivor = (start(cache="pixels", cache_bytes=room) for _ in range(2))
    for rank in (killed, survivor, *[survivor] * 2):
        rank.epoch(job)
    killed.kill()
    write_files(root, 50, format="PNG")
    assert [survivor.epoch(job) for _ in range(4)][-1] == COUNT


def test_ranks_go_on_to_one_new_cache_when_theirs_is_outdated(start, root):
    job, room = new_job(), int(1.5 * COUNT * PIXEL_BYTES)
    ranks = [start(cache="pixels", cache_bytes=room) for _ in range(2)]
    assert [rank.epoch(job) for rank in ranks] == [0, COUNT]
    write_files(root, 50, format="PNG")
    hits = [rank.epoch(job) for _ in range(4) for rank in ranks]
    assert hits.count(0) == 2, hits  # One after the change, and one in the new cache.
    assert hits[-2:] == [COUNT, COUNT]


def _name_held_by(rank):
    links = {os.readlink(path) for path in Path(f"/proc/{rank.process.pid}/fd").iterdir()}
    rows = (line.split() for line in Path("/proc/net/unix").read_text().splitlines())
    (name,) = {r[-1] for r in rows if f"socket:[{r[6]}]" in links and "@ringloader" in r[-1]}
    return "\0" + name[1:]


@contextlib.contextmanager
def _as_another_user():
    os.seteuid(12345)
    try:
        yield
    finally:
        os.seteuid(0)


def _descriptors_from(name):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(name)
        return socket.recv_fds(client, 1, 2)[1]


@needs_root
@pytest.mark.parametrize("is_another_user", [False, True])
def test_another_user_gets_nothing_and_is_not_trusted(start, is_another_user):
    job, rank, later = new_job(), start(), start()
    user = _as_another_user if is_another_user else contextlib.nullcontext
    rank.epoch(job)
    listener, memory = _descriptors_from(name := _name_held_by(rank))
    with user():
        given = _descriptors_from(name)
    assert len(given) == (0 if is_another_user else 2)
    for descriptor in (listener, *given):
        os.close(descriptor)
    rank.kill()

    def offer_the_filled_memory():
        with contextlib.suppress(OSError), server.accept()[0] as connection:
            socket.send_fds(connection, [b"1"], [server.fileno(), memory])

    with socket.socket(socket.AF_UNIX) as server, ThreadPoolExecutor(1) as thread:
        with user():
            server.bind(name)
            server.listen()
        thread.submit(offer_the_filled_memory)
        assert later.epoch(job) == (0 if is_another_user else COUNT)
    os.close(memory)


SCRIPT = """
import json, sys, torch, ringloader
import torch.distributed as dist
from torchvision import datasets, transforms as T

def train(rank=-1):
    dist.init_process_group("gloo", *([f"file://{sys.argv[1]}/store"] if rank >= 0 else []),
                            rank=rank, world_size=2 if rank >= 0 else -1)
    chain = T.Compose([T.RandomResizedCrop(16), T.ToTensor()])
    dataset = datasets.ImageFolder(sys.argv[1], chain)
    sampler = torch.utils.data.DistributedSampler(dataset)
    loader = ringloader.DataLoader(dataset, 2, sampler=sampler, num_workers=2)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        list(loader)
        dist.barrier()
    with open(f"{sys.argv[1]}/{dist.get_rank()}.json", "w") as file:
        json.dump(loader.stats().cache_hits, file)
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(train, nprocs=2) if sys.argv[2] == "spawn" else train()
"""


@pytest.mark.parametrize("launcher", ["torchrun", "spawn"])
def test_every_sample_hits_in_the_second_epoch_of_a_real_job(root, launcher):
    (script := root / "train.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    command = [
        sys.executable,
        *(torchrun if launcher == "torchrun" else []),
        script,
        root,
        launcher,
    ]
    subprocess.run(command, check=True, timeout=120, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})
    assert sum(json.loads(path.read_text()) for path in root.glob("*.json")) == COUNT
