"""Trains with a real framework, under stock and through ringloader. `test_frameworks` runs it."""

import contextlib
import itertools
import multiprocessing
import os
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

# None of these may contact anything.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")

import torch
from torch import nn
from torch.nn import functional
from torchvision.datasets import ImageFolder

import ringloader
from parity import assert_same, training_chain
from ringloader import _core
from ringloader._engine import Engine
from servers import free_port

Stock = torch.utils.data.DataLoader


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.Dropout(0.2), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(4, 3))


def descend(model, batches, backward=torch.Tensor.backward):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        for images, labels in batches:
            optimizer.zero_grad()
            backward(functional.cross_entropy(model(images.float()), labels))
            optimizer.step()
    return model


@contextlib.contextmanager
def watching():
    """Yields the loaders that we made an iterator for."""
    loaders, iterate = [], Engine.iterate

    def spy(engine, loader):
        loaders.append(loader)
        return iterate(engine, loader)

    with mock.patch.object(Engine, "iterate", spy):
        yield loaders


def check(train, path, batches, installed=True):
    """`train` takes the loader's class, and returns the model."""
    with watching() as loaders:
        expected = train(Stock).state_dict()
        assert loaders == []
        if installed:
            ringloader.install()
        weights = train(Stock if installed else ringloader.DataLoader).state_dict()
    assert_same(dict(weights), dict(expected))
    assert not torch.equal(next(iter(weights.values())), network()[0].weight)
    loader = loaders[-1]
    stats = loader.stats()
    assert (loader.explain().path, stats.batches) == (path, batches), (loader.explain(), stats)
    assert (stats.native_batches, stats.hybrid_images > 0) == (
        batches * (path == "native"),
        path == "hybrid",
    )
    ringloader.uninstall()


def lightning(root, scratch, ranks=1):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = network()

        def training_step(self, batch):
            return functional.cross_entropy(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def train(cls):
        module = Module()
        lightning.seed_everything(1, workers=True, verbose=False)
        extra = {} if cls is Stock else {"num_threads": 3}
        loader = cls(ImageFolder(root, training_chain()), 8, True, num_workers=2, **extra)
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=ranks,
            strategy="ddp" if ranks > 1 else "auto",
            max_epochs=2,
            barebones=True,
            default_root_dir=scratch,
        )
        trainer.fit(module, loader)
        assert cls is Stock or trainer.train_dataloader.num_threads == 3
        share = max(len(os.sched_getaffinity(0)) // ranks, 1)
        assert cls is Stock or _core.default_thread_count() <= share
        return module

    check(train, "native", 12 // ranks, installed=False)


def lightning_on_two_ranks(root, scratch):
    lightning(root, scratch, ranks=2)


def report_threads(rank, port, counts):
    if port:
        address = f"tcp://127.0.0.1:{port}"
        torch.distributed.init_process_group("gloo", address, rank=rank, world_size=2)
    counts.put(str(ringloader.DataLoader(torch.arange(4)).explain()))
    while counts.qsize() < 2:
        time.sleep(0.01)


def spawned_ranks(root, scratch):
    """`spawn` sets no variable, and the ranks need not have a process group."""
    share = max(_core.default_thread_count() // 2, 1)
    for port in (None, free_port()):
        counts = multiprocessing.get_context("spawn").Queue()
        torch.multiprocessing.spawn(report_threads, (port, counts), 2)
        assert all(f"up to {share} thread" in counts.get() for _ in range(2))


def loading_threads_and_processes():
    found = {child.pid for child in multiprocessing.active_children()}
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # It has ended.
            if Path(f"/proc/self/task/{thread}/comm").read_text() == "ringloader\n":
                found.add(thread)
    return found


def torchrun(root, scratch):
    torch.distributed.init_process_group("gloo")
    helpers = []

    def train(cls):
        model, dataset = network(), ImageFolder(root, training_chain())
        torch.manual_seed(torch.distributed.get_rank())
        sampler = torch.utils.data.DistributedSampler(dataset)
        loader = cls(dataset, 8, sampler=sampler, num_workers=4)

        class Epochs:
            def __iter__(self):
                sampler.set_epoch(sampler.epoch + 1)
                for batch in loader:
                    if cls is not Stock:
                        helpers.append(loading_threads_and_processes())
                    yield batch

        return descend(nn.parallel.DistributedDataParallel(model), Epochs()).module

    check(train, "native", 6, installed=False)
    share = max(len(os.sched_getaffinity(0)) // 2, 1)
    # Seen twice, since a thread that waits for the disk starts under its creator's name.
    assert 0 < max(len(a & b) for a, b in itertools.pairwise(helpers)) <= share, helpers
    torch.distributed.destroy_process_group()


def accelerate(root, scratch):
    from accelerate import Accelerator

    def train(cls):
        accelerator = Accelerator(cpu=True)
        loader = cls(ImageFolder(root, training_chain()), 8, shuffle=True, num_workers=2)
        return descend(*accelerator.prepare(network(), loader), accelerator.backward)

    check(train, "native", 12)


def accelerate_keeps_options(root, scratch):
    """Without `install()`, and imported only after the loader was made."""
    dataset = ImageFolder(root, training_chain())
    dataset.samples[5] = (__file__, 0)
    loader = ringloader.DataLoader(dataset, 9, on_error="skip", num_threads=3, cache=None)
    from accelerate import Accelerator, skip_first_batches

    prepared = Accelerator(cpu=True).prepare(loader)
    for each in (prepared, skip_first_batches(prepared, 0)):
        with warnings.catch_warnings(record=True):
            assert [len(labels) for _, labels in each] == [8, 9, 9, 9, 9]
        assert (each.stats().native_batches, each.stats().cache_bytes) == (5, 0)
        assert "3 threads" in str(each.explain())


def transformers(root, scratch):
    from transformers import Trainer, TrainingArguments

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = network()

        def forward(self, pixels, labels):
            return {"loss": functional.cross_entropy(self.model(pixels), labels)}

    class Records(ImageFolder):
        def __getitem__(self, index):
            return dict(zip(("pixels", "labels"), super().__getitem__(index), strict=True))

    def train(cls):
        arguments = TrainingArguments(
            scratch,
            per_device_train_batch_size=8,
            num_train_epochs=2,
            learning_rate=0.01,
            dataloader_num_workers=2,
            use_cpu=True,
            report_to=[],
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = Trainer(Model(), arguments, train_dataset=Records(root, training_chain()))
        trainer.train()
        return trainer.model

    check(train, "hybrid", 12)


def timm(root, scratch):
    from timm.data import create_dataset, create_loader

    def train(cls, is_training):
        model = network()
        options = {"num_workers": 2, "device": torch.device("cpu"), "is_training": is_training}
        return descend(model, create_loader(create_dataset("", root), (3, 16, 16), 9, **options))

    check(lambda cls: train(cls, False), "hybrid", 10)
    check(lambda cls: train(cls, True), "hybrid", 8)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    sys.stdout.write("equal\n")  # In one write, as ranks share the pipe.
