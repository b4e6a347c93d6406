"""Runs the same program over stock's loader and ours, and compares all that it can observe."""

import copy
import dataclasses
import random
from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter
from torchvision import transforms as v1
from torchvision.transforms import v2

import ringloader


def training_chain(size=16):
    normalize = v1.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return v1.Compose(
        [v1.RandomResizedCrop(size), v1.RandomHorizontalFlip(), v1.ToTensor(), normalize]
    )


def is_native_here(cls):
    """torch 2.6 from PyPI makes the draws of v2's RandomChoice with MKL's generator."""
    one, other = (torch.Generator().manual_seed(0) for _ in range(2))
    torch.empty(3).exponential_(generator=one)
    torch.rand(3, dtype=torch.float64, generator=other)
    return cls is not v2.RandomChoice or torch.equal(one.get_state(), other.get_state())


def picture(height, width, seed=0):
    """Gradients under noise."""
    rows, columns = np.mgrid[:height, :width]
    ramps = np.stack([3 * columns, 2 * rows, columns + 5 * rows], axis=-1)
    noise = np.random.default_rng(seed).integers(0, 64, ramps.shape)
    return Image.fromarray(((ramps + noise + 37 * seed) % 256).astype(np.uint8))


def assert_same(ours, theirs, where="result"):
    assert type(ours) is type(theirs), where
    if isinstance(theirs, torch.Tensor):
        layout = [(t.dtype, t.shape, t.stride(), t.requires_grad) for t in (ours, theirs)]
        assert layout[0] == layout[1], where
        assert torch.equal(_bits(ours), _bits(theirs)), where
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), where
        for position, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}[{position}]")
    elif isinstance(theirs, Mapping):
        assert_same(list(ours.items()), list(theirs.items()), where)
    elif isinstance(theirs, Image.Image):
        assert_same(*([i.mode, i.size, i.info, i.tobytes()] for i in (ours, theirs)), where)
    elif dataclasses.is_dataclass(theirs) and not isinstance(theirs, type):
        assert_same(vars(ours), vars(theirs), where)
    elif isinstance(theirs, np.ndarray):
        layouts = [(a.dtype, a.shape, a.strides, a.flags.writeable) for a in (ours, theirs)]
        assert layouts[0] == layouts[1], where
        is_numbers = theirs.dtype.kind in "biufc"
        assert_same(*(a.tobytes() if is_numbers else a.tolist() for a in (ours, theirs)), where)
    elif isinstance(theirs, float | np.floating):
        assert repr(ours) == repr(theirs), where
    else:
        assert ours == theirs, where


def _bits(tensor):
    return tensor.detach().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def drain(loader, between=None, limit=None):
    """One epoch's batches, with the type of an exception in place of a batch that raised it."""
    events = []
    iterator = iter(loader)
    while len(events) != limit:
        try:
            events.append(next(iterator))
        except StopIteration:
            break
        except Exception as error:
            events.append(type(error))
        if between is not None:
            between(loader, len(events))
    # After an exception only the garbage collector would, and stock then closes descriptors twice.
    if type(iterator) is _MultiProcessingDataLoaderIter and not iterator._persistent_workers:
        iterator._shutdown_workers()
    return events


def epochs(count=2, **options):
    return lambda loader: [drain(loader, **options) for _ in range(count)]


def compare(
    dataset,
    program=None,
    *,
    path="native",
    ours=None,
    seed=0,
    is_partly_native=False,
    explains_late=False,
    **arguments,
):
    """Returns our loader and what the program returned. Each side gets its own copy of the rest.

    `dataset` may be a function that makes it. On the native path every batch has to be made
    natively, unless `is_partly_native`. With `explains_late`, `explain()` knows the path only then.
    """
    results = []
    for cls, extra in [(torch.utils.data.DataLoader, {}), (ringloader.DataLoader, ours or {})]:
        torch.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        if callable(dataset):
            own_dataset, own_arguments = dataset(), copy.deepcopy(arguments)
        else:
            own_dataset, own_arguments = copy.deepcopy((dataset, arguments))
        loader = cls(own_dataset, **own_arguments, **extra)
        explanation = loader.explain() if cls is ringloader.DataLoader else None
        events = (program or epochs())(loader)
        states = [g.get_state() for g in (torch.default_generator, loader.generator) if g]
        results.append((events, states, np.random.random(), random.random()))
        if loader._iterator is not None:  # Left to the garbage collector, this takes seconds.
            loader._iterator._shutdown_workers()

    explanation = loader.explain() if explains_late else explanation
    assert explanation.path in (("hybrid", "python") if path == "not native" else [path]), (
        explanation
    )
    assert_same(results[1][0], results[0][0])
    assert_same(results[1][1:], results[0][1:], "generators")
    _require_path(loader.stats(), path, _has_a_batch(results[0][0]), is_partly_native)
    return loader, results[1][0]


def _require_path(stats, path, has_a_batch, is_partly_native):
    assert path == "native" or stats.native_batches == 0
    assert path != "python" or stats.hybrid_images == stats.native_samples == 0
    if has_a_batch:
        counts = {
            "native": stats.native_batches,
            "hybrid": stats.hybrid_images + stats.native_samples,
        }
        assert counts.get(path, stats.batches) > 0
    if path == "native" and not is_partly_native:
        assert stats.native_batches >= stats.batches, "some batches were not native"


def compare_whole(dataset, program=None, **arguments):
    """Also asserts that each batch that did not raise was made natively, not sample by sample."""
    loader, result = compare(dataset, program, **arguments)
    good = [batch for epoch in result for batch in epoch if not isinstance(batch, type)]
    assert loader.stats().native_batches == len(good) > 0
    return loader, result


def has_workers(loader):
    return "no worker processes" not in repr(loader.explain())


def _has_a_batch(events):
    if isinstance(events, list | tuple):
        return any(map(_has_a_batch, events))
    return not isinstance(events, type)
