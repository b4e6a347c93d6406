"""The index on disk."""

import gc
import random
import shutil
import stat
from pathlib import Path

import pytest
import torch
from torchvision.datasets import ImageFolder

import ringloader
from parity import compare, drain, epochs, picture, training_chain

COUNT = 6
FIXTURE = Path(__file__).parents[1] / "fixtures" / "jpeg-index-1"


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "files" / "a").mkdir(parents=True)
    kinds = [{}, {"progressive": True}, {"restart_marker_rows": 1}]
    for number in range(COUNT):
        picture(120, 160, number).save(folder / f"{number}.jpg", quality=95, **kinds[number % 3])
    return folder.parent


def own_collate(samples):
    return torch.utils.data.default_collate(samples)


def first_epochs_hits(root, index, **arguments):
    """Of a loader that equals stock, and finds no cache in memory."""
    gc.collect()
    path = "hybrid" if "collate_fn" in arguments else "native"
    dataset, ours = ImageFolder(root, training_chain()), {"index_dir": index}
    loader, _ = compare(dataset, epochs(1), path=path, ours=ours, batch_size=4, **arguments)
    return loader.stats().cache_hits


@pytest.mark.parametrize(
    "arguments",
    [{}, {"collate_fn": own_collate, "num_workers": 2}],
    ids=["native", "hybrid"],
)
def test_a_new_run_starts_with_the_index_and_writes_nothing_more(root, tmp_path, arguments):
    index = tmp_path / "new" / "index"
    assert first_epochs_hits(root, index, **arguments) == 0
    (file,) = index.iterdir()
    written = file.read_bytes()
    assert len(written) < 0.06 * sum(path.stat().st_size for path in root.glob("*/*"))
    assert stat.S_IMODE(index.stat().st_mode) == 0o700
    assert first_epochs_hits(root, index, **arguments) == COUNT
    assert file.read_bytes() == written


def test_what_another_loader_has_indexed_is_stored_too(root, tmp_path):
    dataset = ImageFolder(root, training_chain())
    drain(other := ringloader.DataLoader(dataset, 4))
    drain(ringloader.convert(other, index_dir=tmp_path / "index"))
    del other
    assert first_epochs_hits(root, tmp_path / "index") == COUNT


def test_a_run_that_keeps_pixels_stores_the_index_too(root, tmp_path):
    options = {"cache": "pixels", "index_dir": tmp_path / "index"}
    drain(ringloader.DataLoader(ImageFolder(root, training_chain()), 4, **options))
    assert first_epochs_hits(root, tmp_path / "index") == COUNT


def test_an_index_of_format_1_still_serves(tmp_path):
    index = shutil.copytree(FIXTURE / "index", tmp_path / "index")
    assert first_epochs_hits(FIXTURE / "files", index) == 3


def test_a_changed_file_does_not_get_the_old_index(root, tmp_path):
    first_epochs_hits(root, tmp_path / "index")
    picture(120, 160, 99).save(root / "a" / "0.jpg", quality=95)
    assert first_epochs_hits(root, tmp_path / "index") == COUNT - 1
    assert first_epochs_hits(root, tmp_path / "index") == COUNT


@pytest.mark.sanitized
def test_damage_costs_only_the_records_that_it_hits(root, tmp_path):
    first_epochs_hits(root, index := tmp_path / "index")
    (file,) = index.iterdir()
    sound, choose = file.read_bytes(), random.Random(0)
    (index / "jpeg-index-1-foreign").write_bytes(b"RLJPEGX1" * 100 + choose.randbytes(5000))
    (index / "jpeg-index-1-folder").mkdir()
    (index / "notes.txt").write_text("mine")
    for at in (3, 9, 20, 32, 39, *choose.sample(range(len(sound)), 3)):
        file.write_bytes(sound[:at] + bytes([sound[at] ^ 0x10]) + sound[at + 1 :])
        assert first_epochs_hits(root, index) == COUNT - 1
    file.write_bytes(sound[:-13])  # As a writer that was killed leaves it.
    assert [first_epochs_hits(root, index) for _ in range(2)] == [COUNT - 1, COUNT]


def test_a_bad_folder_is_named(root, tmp_path):
    dataset = ImageFolder(root, training_chain())
    with pytest.raises(TypeError, match="index_dir should be a path or None, but got 3"):
        ringloader.DataLoader(dataset, index_dir=3)
    with pytest.raises(ValueError, match="index_dir needs a cache"):
        ringloader.DataLoader(dataset, cache=None, index_dir=tmp_path)
    (tmp_path / "taken").touch()
    with pytest.raises(ValueError, match=r"index_dir .*taken: (File exists|Not a directory)"):
        iter(ringloader.DataLoader(dataset, index_dir=tmp_path / "taken"))


def test_an_attribute_of_the_users_own_names_no_folder(root, tmp_path):
    loader = ringloader.DataLoader(ImageFolder(root, training_chain()), 4)
    loader.index_dir = str(tmp_path / "mine")
    drain(loader)
    assert not (tmp_path / "mine").exists()
