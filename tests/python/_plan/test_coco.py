"""CocoCaptions and CocoDetection, on made-up annotations."""

import json
from pathlib import Path

import pytest
from torchvision.datasets import CocoCaptions, CocoDetection, ImageFolder
from torchvision.transforms import v2

from parity import compare, compare_whole, drain, training_chain

WORKERS = pytest.mark.parametrize("workers", [0, 2])
BATCHES = {"batch_size": 8, "shuffle": True}


@pytest.fixture(scope="module")
def annotations(photos, tmp_path_factory):
    """Most images have five annotations, some have six, and one has none."""
    names = [str(Path(path).relative_to(photos)) for path, _ in ImageFolder(photos).samples]
    images = [{"id": 1000 - 7 * number, "file_name": name} for number, name in enumerate(names)]
    counts = {0: 6, 3: 6, 11: 0}
    notes = [
        {"id": 10 * image["id"] + n, "image_id": image["id"], "caption": f"{n} of {image['id']}"}
        | {"bbox": [n, 1.5, 2, 3], "segmentation": [[1.0, 2.0] * (n + 1)], "category_id": n}
        for number, image in enumerate(images)
        for n in range(counts.get(number, 5))
    ]
    path = tmp_path_factory.mktemp("coco") / "annotations.json"
    path.write_text(json.dumps({"images": images, "annotations": notes}))
    return path


@WORKERS
@pytest.mark.parametrize("cls", [CocoCaptions, CocoDetection])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_coco_is_native_with_stocks_annotations(photos, annotations, cls, batch_size, workers):
    dataset = cls(photos, annotations, training_chain())
    _, (events, _) = compare_whole(dataset, batch_size=batch_size, num_workers=workers)
    assert (RuntimeError in events) == (batch_size > 1)  # Ragged lists cannot be collated.


@WORKERS
def test_coco_with_a_target_transform_and_changed_annotations(photos, annotations, workers):
    def program(loader):
        first = drain(loader)
        coco = loader.dataset.coco
        del coco.imgToAnns[1000][0]
        coco.anns[9930]["caption"] = "another"
        return [first, drain(loader)]

    dataset = CocoCaptions(photos, annotations, training_chain(), lambda captions: captions[:2])
    compare_whole(dataset, program, batch_size=4, num_workers=workers)


def as_tuples(batch):
    return tuple(zip(*batch, strict=True))


@WORKERS
@pytest.mark.parametrize("cls", [CocoCaptions, CocoDetection])
def test_coco_under_its_usual_collate_fn_keeps_the_native_decode(photos, annotations, cls, workers):
    dataset = cls(photos, annotations, training_chain())
    loader, _ = compare(
        dataset, path="hybrid", collate_fn=as_tuples, num_workers=workers, **BATCHES
    )
    assert loader.stats().seconds["decoding"] > 0


def test_coco_with_a_joint_transform_or_a_patched_index_is_not_native(photos, annotations):
    joint = CocoCaptions(
        photos, annotations, transforms=v2.Compose([v2.Resize((8, 8)), v2.ToImage()])
    )
    compare(joint, drain, path="not native")
    patched = CocoCaptions(photos, annotations, training_chain())
    patched.coco.loadAnns = lambda ids: [{"caption": "none"}]
    compare(patched, drain, path="not native")
