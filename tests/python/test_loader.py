"""The public surface."""

import copy
import inspect
import os
import pickle
import subprocess
import sys
import warnings

import pytest
import torch
import torchvision
from torch.utils.data.dataloader import _BaseDataLoaderIter

import ringloader
from parity import assert_same, drain
from ringloader import DataLoader, _core, _libraries


def test_it_is_a_generic_subclass_with_all_of_stocks_arguments(dataset):
    def signature(cls):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(cls.__init__).parameters.values()
        ]

    assert signature(DataLoader)[:-9] == signature(torch.utils.data.DataLoader)
    loader = DataLoader[int](dataset, 10)
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert isinstance(iter(loader), _BaseDataLoaderIter)
    assert len(loader) == len(iter(loader)) == 5
    names = "DataLoader Ray check convert install interleave load_state_dict state_dict uninstall"
    assert " ".join(ringloader.__all__) == names


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("num_threads", 0, ValueError),
        ("num_threads", 10**6, ValueError),
        ("num_threads", 1.5, TypeError),
        ("num_threads", True, TypeError),
        ("on_error", "ignore", ValueError),
    ],
)
def test_a_bad_argument_is_named(dataset, name, value, error):
    with pytest.raises(error, match=name):
        DataLoader(dataset, **{name: value})
    with pytest.raises(error, match=name):
        setattr(DataLoader(dataset), name, value)


def test_an_iterable_dataset_cannot_skip():
    with pytest.raises(ValueError, match="map-style"):
        DataLoader(torch.utils.data.ChainDataset([]), on_error="skip")


# The iterator that stock refuses to make complains once more when it is deleted.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_stocks_own_complaints_remain(dataset):
    for options in ({"timeout": 1}, {"num_workers": 1, "prefetch_factor": 0}):
        with pytest.raises(AssertionError):
            iter(DataLoader(dataset, **options))


def test_too_many_workers_warn_only_when_they_start(dataset):
    workers = len(os.sched_getaffinity(0)) + 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loader = DataLoader(dataset, batch_size=45, num_workers=workers)
        list(loader)
    loader.collate_fn = lambda batch: len(batch)
    with pytest.warns(UserWarning, match=f"will create {workers} worker"):
        assert list(loader) == [45]


def test_explain_reads_as_a_few_lines(dataset):
    loader = DataLoader(dataset, num_workers=4, num_threads=3, cache="index", cache_bytes=2e9)
    assert loader.explain().reasons == ()
    assert str(loader.explain()).splitlines() == [
        "native: ImageFolder is loaded by 3 threads, with no worker processes",
        "  native    RandomResizedCrop > RandomHorizontalFlip > ToTensor > Normalize",
        "  random    4 streams, seeded as stock seeds its workers",
        "  cache     where each JPEG's blocks start (0.0 of 2,000.0 MB used)",
    ]
    dataset.transform = torchvision.transforms.AugMix()
    assert str(loader.explain()).splitlines() == [
        "hybrid: ImageFolder runs in 4 worker processes",
        "  because   the transform AugMix has no native form",
        "  images    the dataset seems to load images, so Pillow's calls will be native",
        "  cache     where each JPEG's blocks start (0.0 of 2,000.0 MB used)",
    ]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_used_loader_can_be_copied(dataset, duplicate):
    loader = DataLoader(dataset, 8, num_workers=2, num_threads=3, on_error="skip")
    torch.manual_seed(0)
    expected = drain(loader)
    twin = duplicate(loader)
    torch.manual_seed(0)
    assert_same(drain(twin), expected)
    assert (twin.num_threads, twin.on_error, twin.stats().native_batches) == (3, "skip", 6)


def test_a_batch_is_an_ordinary_tensor(dataset, tmp_path):
    images, _ = next(iter(DataLoader(dataset, 4)))
    expected = images.clone()
    torch.save(images.detach_(), tmp_path / "batch.pt")
    assert torch.equal(torch.load(tmp_path / "batch.pt"), expected)
    assert torch.equal(images.share_memory_().mul_(2), expected * 2)


def test_the_profiler_sees_each_step(dataset):
    with torch.autograd.profiler.profile() as profile:
        next(iter(DataLoader(dataset, 4)))
    assert any(event.name.startswith("enumerate(DataLoader)") for event in profile.function_events)


def test_ranks_share_the_cores(monkeypatch):
    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)
    alone = _core.default_thread_count()
    assert 1 <= alone <= len(os.sched_getaffinity(0))
    for ranks, expected in [("2", max(alone // 2, 1)), ("9999", 1), ("0", alone), ("x", alone)]:
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
        assert _core.default_thread_count() == expected


@pytest.mark.parametrize(
    ("library", "package"), [("libtbb.so.12", "libtbb-dev"), ("libpng16.so.16", "libpng-dev")]
)
def test_a_missing_library_names_its_package(monkeypatch, library, package):
    def fail(name):
        raise ImportError(f"{library}: cannot open shared object file: No such file or directory")

    monkeypatch.setattr(_libraries.importlib, "import_module", fail)
    with pytest.raises(ImportError, match=f"apt-get install {package}"):
        _libraries.load_core()


def test_it_works_without_torchvision():
    program = """
import sys
sys.modules["torchvision"] = sys.modules["PIL"] = None
import ringloader
assert [batch.tolist() for batch in ringloader.DataLoader(range(3), 2)] == [[0, 1], [2]]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
