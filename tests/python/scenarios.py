"""Programs that test_process.py runs, each in a process of its own: `scenarios.py NAME FOLDER`."""

import atexit
import gc
import itertools
import os
import random
import resource
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import psutil
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import CenterCrop

from image_files import claim_enormous_size
from parity import assert_same, compare, drain, picture, training_chain
from ringloader import DataLoader


def resources():
    gc.collect()
    process = psutil.Process()
    return process.num_threads(), process.num_fds(), len(process.children())


def settles_at(expected):
    deadline = time.monotonic() + 30
    while resources() != expected and time.monotonic() < deadline:
        time.sleep(0.01)
    return resources() == expected


def in_child(function):
    if (pid := os.fork()) == 0:
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return lambda: os.waitpid(pid, 0)[1] == 0


def seeded(loader):
    torch.manual_seed(0)
    return list(loader)


def few_descriptors(dataset):
    dataset.samples *= 30
    expected = seeded(torch.utils.data.DataLoader(dataset, 2))
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    assert_same(seeded(DataLoader(dataset, 2)), expected)
    loader = DataLoader(dataset, 2, num_workers=3)
    copies = []
    kept = [copies.append(batch[0].clone()) or batch[0][1:] for batch in loader]
    assert loader.stats().native_batches == len(kept) == 675
    assert all(torch.equal(view, copy[1:]) for view, copy in zip(kept, copies, strict=True))
    ring = loader._ringloader._resources[1].ring
    assert ring.leased == 675
    del kept
    assert (ring.leased, ring.warm < 12) == (0, True)
    from_many_loaders = [next(iter(DataLoader(dataset))) for _ in range(300)]
    assert len(from_many_loaders) == 300


def small_shm(dataset):
    assert shutil.disk_usage("/dev/shm").total == 64 << 20
    dataset.transform = training_chain(448)
    loader = DataLoader(dataset, 15, num_workers=10)
    before = shutil.disk_usage("/dev/shm").used
    batches = list(loader)
    assert sum(images.nbytes for images, _ in batches) > 100 << 20
    assert loader.stats().native_batches == 3
    assert shutil.disk_usage("/dev/shm").used == before

    dataset.target_transform = lambda target: target + torch.rand(1)
    for source, path in [(dataset, "hybrid"), (Stamped(45, 700_000), "python")]:
        for method in ("fork", "spawn") if path == "python" else ("fork",):
            loader = DataLoader(source, 15, num_workers=2, multiprocessing_context=method)
            batches = list(loader)
            assert sum(batch[0].nbytes for batch in batches) > 100 << 20
            assert loader.explain().path == path
            assert shutil.disk_usage("/dev/shm").used < before + 100_000  # OpenMP leaves a page.


class Stamped:
    """Each element of a sample tells its index. It is never native."""

    def __init__(self, length, size):
        self.length, self.size = length, size

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return torch.full((self.size + index // 15 * 1000,), float(index)), os.getpid() and index


def is_whole(batch):
    return bool((batch[0] == batch[1][:, None]).all())


def workers_killed_at_random(dataset):
    rng, seen = random.Random(0), 0
    loader = DataLoader(Stamped(10**5, 30_000), 15, num_workers=2)
    list(itertools.islice(loader, 1))
    before = resources()
    for _ in range(200):
        iterator = iter(loader)
        victim = rng.choice(iterator._workers).pid
        killer = threading.Timer(rng.random() * 0.03, os.kill, (victim, signal.SIGKILL))
        killer.start()
        try:
            for number, batch in enumerate(iterator):
                assert is_whole(batch)
                assert batch[1][0] == 15 * number
                seen += 1
        except RuntimeError as error:
            message = str(error)
        assert f"(pid {victim})" in message
        assert "SIGKILL" in message
        killer.join()
        iterator = batch = None
    assert seen > 0
    assert settles_at(before)
    assert loader._ringloader._resources[1].ring.leased == 0


class Stuck(Stamped):
    def __getitem__(self, index):
        while index >= 2:
            sum(range(10**12))  # It holds the GIL, and looks at no signal.
        return super().__getitem__(index)


def killed_trainer(dataset):
    for method in ("fork", "spawn", "forkserver"):
        reader, writer = os.pipe()

        def train(method=method, writer=writer):
            iterator = iter(
                DataLoader(Stuck(9, 10**5), num_workers=2, multiprocessing_context=method)
            )
            held = next(iterator), next(iterator)
            os.write(writer, b"x")
            time.sleep(600 * len(held))

        in_child(train)
        os.read(reader, 1)
        (trainer,) = psutil.Process().children()
        family = trainer.children(recursive=True)
        assert len(family) >= 2
        assert not any("/dev/shm" in m.path for p in [trainer, *family] for m in p.memory_maps())
        trainer.kill()
        trainer.wait()
        deadline = time.monotonic() + 30
        while any(map(is_running, family)):
            assert time.monotonic() < deadline, (method, family)
            time.sleep(0.05)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def workers_beside_a_running_graph(dataset):
    validation = ImageFolder(dataset.root, training_chain(), lambda target: torch.rand(1))
    picture(20, 20).save(dataset.samples[0][0], "BMP")  # Needs a Python thread as well.
    dataset.samples *= 20

    def program(loader):
        inner = type(loader)(validation, 15, num_workers=2)
        results = [(batch, step % 2 or list(inner)) for step, batch in enumerate(loader)]
        assert type(loader) is not DataLoader or inner.stats().hybrid_images == 15 * 45
        return results

    compare(dataset, program, batch_size=30, num_workers=4, prefetch_factor=4)


def workers_with_few_descriptors(dataset):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200 << 20, limits[1]))
    assert all(map(is_whole, DataLoader(Stamped(50, 20_000), num_workers=3)))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    batches = list(DataLoader(Stamped(1000, 20_000), num_workers=3))
    assert len(batches) == 1000
    assert all(map(is_whole, batches))


def one_core(dataset):
    assert len(os.sched_getaffinity(0)) == 1
    for threads in (None, 4):
        for workers in (0, 2):
            compare(dataset, batch_size=4, num_workers=workers, ours={"num_threads": threads})


def early_breaks(dataset):
    picture(20, 20).save(dataset.samples[0][0], "BMP")  # Needs a Python thread as well.
    for options in ({}, {"num_workers": 3}, {"num_workers": 3, "persistent_workers": True}):
        DataLoader(dataset).explain()
        before = resources()
        loader = DataLoader(dataset, 4, **options)
        for _ in range(100):
            for _ in loader:
                break
        assert loader.stats().fallback_files == 100
        ring = loader._ringloader._resources[1].ring
        del loader, _
        assert settles_at((before[0], before[1] + 1, 0)), (before, resources())
        assert ring.leased == 0
        del ring
        assert settles_at(before)


def interrupted(dataset):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    good = dataset.samples[:]
    os.unlink(good[0][0])
    os.mkfifo(good[0][0])  # The first batch never comes.
    for workers in (0, 2):
        iterator = iter(DataLoader(dataset, 4, num_workers=workers))
        try:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            next(iterator)
        except KeyboardInterrupt:
            pass
        else:
            raise AssertionError("a batch came")
        assert workers > 0 or len(list(iterator)) == 11
    dataset.samples = good[1:]
    compare(dataset, batch_size=4, num_workers=2)


def interrupted_at_each_line(dataset):
    """Wherever Ctrl-C lands, later batches keep their own labels."""
    dataset.samples = [(path, number) for number, (path, _) in enumerate(dataset.samples[:8])]
    dataset.transform.transforms[:2] = [CenterCrop(8)]
    package = os.path.dirname(sys.modules["ringloader"].__file__)
    for options in ({}, {"num_workers": 1, "persistent_workers": True}):
        loader = DataLoader(dataset, 2, **options)
        expected = list(loader)
        for line in itertools.count(1):
            lines = itertools.count(1)

            def trace(frame, event, _, line=line, lines=lines):
                if frame.f_code.co_filename.startswith(package) and next(lines) == line:
                    raise KeyboardInterrupt
                return trace

            iterator = iter(loader)
            next(iterator)
            try:
                sys.settrace(trace)
                next(iterator)
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(None)
            for batch in iterator:
                assert_same(batch, expected[batch[1][0] // 2])
            assert_same(list(loader), expected)
        assert line > 50
        assert loader.stats().native_batches > line


def exit_with_live_iterators(dataset):
    def finish_an_epoch():
        assert len(list(late)) == 12

    atexit.register(finish_an_epoch)
    late = iter(DataLoader(dataset, 4, num_workers=1))
    picture(20, 20).save(dataset.samples[0][0], "BMP")
    dataset = Subset(dataset, list(range(45)) * 200)
    live = [iter(DataLoader(dataset, 64, num_workers=workers)) for workers in (0, 4)]
    sys.kept = live, [next(iterator) for iterator in live]
    started = threading.Event()

    def load_in_the_background():
        while True:
            for _ in DataLoader(dataset, 500, num_workers=2):
                started.set()

    threading.Thread(target=load_in_the_background, daemon=True).start()
    started.wait()


def fork_after_use(dataset):
    for workers in (0, 2):
        loader = DataLoader(dataset, 4, shuffle=True, num_workers=workers)
        expected = seeded(loader)

        def again(loader=loader, expected=expected):
            assert_same(seeded(loader), expected)
            assert loader.stats().native_batches == 24

        assert in_child(again)()
        again()


def fork_with_a_live_iterator(dataset):
    loader = DataLoader(dataset, 4, num_workers=2)
    expected = seeded(loader)
    torch.manual_seed(0)
    iterators = [iter(loader)]
    first = next(iterators[0])

    def use_and_drop():
        assert drain(iterators[0], limit=1) == [RuntimeError]
        iterators.clear()
        gc.collect()

    assert in_child(use_and_drop)()
    if os.fork() == 0:
        sys.exit(0)  # Runs finalizers and atexit functions in the child.
    assert os.wait()[1] == 0
    assert_same([first, *iterators[0]], expected)


def fork_while_a_batch_is_held(dataset):
    loader = DataLoader(dataset, 8, num_workers=2)
    held = list(next(iter(loader)))
    original = held[0].clone()
    go_read, go_write = os.pipe()

    def child():
        os.read(go_read, 1)
        assert torch.equal(held[0], original)

    succeeded = in_child(child)
    assert in_child(lambda: held[0].zero_())()
    assert torch.equal(held[0], original)
    held[0].add_(1)
    held.clear()
    assert len([None for _ in loader]) == 6
    os.write(go_write, b"!")
    assert succeeded()

    images, labels = next(iter(loader))
    again = torch.utils.data.DataLoader(TensorDataset(images, labels), 8, num_workers=2)
    assert_same(list(again), [[images, labels]])


def enormous_image(dataset):
    loader = DataLoader(dataset, 4)
    list(loader)
    claim_enormous_size(Path(dataset.samples[9][0]))  # Its pixels would take 14 GB.
    limit = psutil.Process().memory_info().vms + (1 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    assert drain(loader)[2] is Image.DecompressionBombError


if __name__ == "__main__":
    torch.set_num_threads(1)  # OpenMP's pool would hang in a forked child, whatever the loader.
    globals()[sys.argv[1]](ImageFolder(sys.argv[2], training_chain()))
    print("finished")
