"""Resumes from Lightning's checkpoints. `test_frameworks` runs it."""

import functools
import itertools
import logging
import random
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import default_collate
from torchvision.datasets import ImageFolder

import ringloader
from parity import assert_same, training_chain
from tar_files import archive
from trainers import Stock  # It keeps the frameworks offline.


def lightning_resumes(root, scratch):
    """From the middle of an epoch, from its last batch and from its end."""
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.batches = nn.Linear(16, 1), []

        def training_step(self, batch):
            self.batches.append(batch)
            return self.model(batch[0]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def train(cls, checkpoint=None, callbacks=()):
        lightning.seed_everything(2 if checkpoint else 1, verbose=False)
        module, generator = Module(), torch.Generator().manual_seed(torch.initial_seed())
        dataset = ImageFolder(root, training_chain())
        loader = cls(dataset, 8, True, num_workers=2, generator=generator)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        saving = {"callbacks": list(callbacks), "enable_checkpointing": bool(callbacks)}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, **quiet, **saving)
        trainer.fit(module, loader, ckpt_path=checkpoint, weights_only=True)
        assert cls is Stock or loader.stats().native_batches == len(module.batches)
        return module.batches, dict(module.state_dict())

    batches, weights = train(Stock)
    by_step = ModelCheckpoint(scratch, "{step}", save_top_k=-1, every_n_train_steps=2)
    by_epoch = ModelCheckpoint(scratch, "{epoch}", save_top_k=-1, every_n_epochs=1)
    assert_same(train(ringloader.DataLoader, None, [by_step, by_epoch]), (batches, weights))
    for name, done in {"step=2": 2, "step=8": 8, "step=6": 6}.items():
        resumed = train(ringloader.DataLoader, f"{scratch}/{name}.ckpt")
        assert_same(resumed, (batches[done:], weights), name)
    # Here Lightning loads no loader's state.
    assert_same(*(train(cls, f"{scratch}/epoch=0.ckpt") for cls in (ringloader.DataLoader, Stock)))


def _fit_and_note(make, folder, checkpoint=None, ranks=1, epochs=2, estimates=False):
    """Returns each rank's batches by epoch. `make` gives the loader."""
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.batches = nn.Linear(1, 1), [[] for _ in range(epochs)]

        def train_dataloader(self):
            return make()

        def training_step(self, batch):
            self.batches[self.current_epoch].append([field.clone() for field in batch])
            return self.model(torch.ones(1)).sum()

        def configure_optimizers(self):
            assert not estimates or self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), 0.1)

        def on_train_end(self):
            torch.save(self.batches, f"{folder}/{self.global_rank}.pt")

    lightning.seed_everything(1, workers=True, verbose=False)
    by_step = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=2)
    by_epoch = ModelCheckpoint(folder, "{epoch}", save_top_k=-1, every_n_epochs=1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    place = {
        "accelerator": "cpu",
        "devices": ranks,
        "strategy": "ddp_fork" if ranks > 1 else "auto",
    }
    trainer = lightning.Trainer(max_epochs=epochs, callbacks=[by_step, by_epoch], **quiet, **place)
    trainer.fit(Module(), ckpt_path=checkpoint and f"{folder}/{checkpoint}.ckpt")
    return [torch.load(f"{folder}/{rank}.pt") for rank in range(ranks)]


def _numbered(root, scratch):
    """The photographs as a folder and as a shard. Each one's label is its number."""
    dataset = ImageFolder(root, training_chain())
    dataset.samples = [(path, number) for number, (path, _) in enumerate(dataset.samples)]
    pairs = (
        [(f"{n}.jpg", Path(path).read_bytes()), (f"{n}.cls", b"%d" % n)]
        for path, n in dataset.samples
    )
    (shard := Path(scratch, "0.tar")).write_bytes(archive(itertools.chain(*pairs)))
    return dataset, shard


def lightning_resumes_streams(root, scratch):
    """Without a length it reads a batch ahead. With one, the model may ask for the steps early."""
    shard = _numbered(root, scratch)[1]
    for counts, collate_fn in [(None, None), (None, lambda b: default_collate(b)), (45, None)]:

        def make(counts=counts, collate_fn=collate_fn):
            dataset = ringloader.datasets.TarShards(
                shard, training_chain(), shuffle=9, seed=1, counts=counts
            )
            return ringloader.DataLoader(dataset, 8, num_workers=1, collate_fn=collate_fn)

        fit = functools.partial(
            _fit_and_note, make, tempfile.mkdtemp(dir=scratch), estimates=bool(counts)
        )
        ((first, second),) = fit()
        labels = [[batch[1].tolist() for batch in epoch] for epoch in (first, second)]
        assert labels[0] != labels[1]
        assert_same(fit("step=2")[0][0], first[2:])
        assert_same(fit("step=8")[0][1], second[2:])
        for checkpoint in ("epoch=0", "step=6"):
            assert [batch[1].tolist() for batch in fit(checkpoint)[0][1]] == labels[1]


def lightning_resumes_each_rank(root, scratch):
    """Exactly on as many ranks, and with each remaining sample on fewer."""
    dataset, shard = _numbered(root, scratch)
    makers = [
        lambda: ringloader.DataLoader(dataset, 4, shuffle=True, num_workers=2),
        lambda: ringloader.DataLoader(
            ringloader.datasets.TarShards(shard, training_chain(), shuffle=9), 4, num_workers=2
        ),
    ]
    for make in makers:
        fit = functools.partial(_fit_and_note, make, tempfile.mkdtemp(dir=scratch), epochs=1)
        whole = fit(ranks=2)
        assert_same(fit("step=2", ranks=2), [[batches[2:]] for (batches,) in whole])
        before = [batch for (batches,) in whole for batch in batches[:2]]
        ((after,),) = fit("step=2")
        labels = torch.cat([batch[1] for batch in before + after]).tolist()
        assert set(labels) == set(range(45))
        assert len(labels) <= 46


def lightning_goes_on_without_the_place(root, scratch):
    """With other arguments, a sampler that does not repeat itself, or a stream that has shrunk."""
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.steps = nn.Linear(1, 1), 0

        def training_step(self, batch):
            self.steps += 1
            return self.model(torch.ones(1)).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    class Unseeded(list):
        def __iter__(self):
            return iter(random.SystemRandom().sample(range(10**6), len(self)))

    class Renamed(torch.utils.data.SequentialSampler):
        def state_dict(self):
            return {"old": 0}

        def load_state_dict(self, state):
            self.place = state["new"]

    class Stream(torch.utils.data.IterableDataset):
        def __init__(self, length):
            self.length = length

        def __iter__(self):
            return iter(range(self.length))

    def fit(loader, folder, checkpoint=None):
        saver = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=4)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, callbacks=[saver], **quiet)
        trainer.fit(module := Module(), loader, ckpt_path=checkpoint)
        return module.steps

    cases = [
        lambda cls, later: cls(range(20 + later), 2),
        lambda cls, later: cls(range(10**6), 2, sampler=Unseeded(range(20))),
        lambda cls, later: cls(Stream(4 if later else 20), 2),
        lambda cls, later: cls(Stream(4 if later else 20), 2, num_workers=1),
        lambda cls, later: cls(range(20), 2, sampler=Renamed(range(20))),
        lambda cls, later: [cls(range(20), 2) for _ in range(1 + later)],
    ]
    for number, make in enumerate(cases):
        steps = []
        for cls in (Stock, ringloader.DataLoader):
            folder = f"{scratch}/{number}-{len(steps)}"
            fit(make(cls, 0), folder)
            log = logging.FileHandler(f"{folder}/log")  # Workers write to it too.
            logging.getLogger("ringloader").addHandler(log)
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                steps.append(fit(make(cls, 1), folder, f"{folder}/step=4.ckpt"))
        assert steps[0] == steps[1] > 0, (number, steps)
        assert "place is lost" in Path(f"{folder}/log").read_text(), number


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("equal")
