"""Arrow datasets, a tokenizer's `BatchEncoding`, and transformers' collators."""

import numpy as np
import pytest
import torch
from torch.utils import data

from parity import compare, compare_whole, drain
from ringloader._plan.script import placement

datasets = pytest.importorskip("datasets")
tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")

TEXTS = [" ".join("abc"[n % 3] for n in range(1 + count % 6)) for count in range(19)]


@pytest.fixture(autouse=True)
def _every_script_is_light(monkeypatch):
    monkeypatch.setattr(placement, "_HANDING_OVER", 10)


def tokenizer(**options):
    words = {word: number for number, word in enumerate(["<unk>", "a", "b", "c", "<pad>"])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", **options)


def table():
    """Of several chunks, one of which begins inside its buffers."""
    rng, count = np.random.default_rng(0), len(TEXTS)
    kinds = datasets.Value
    columns = {
        "ids": (rng.integers(0, 99, (count, 3)).tolist(), datasets.List(kinds("int32"))),
        "fixed": (rng.random((count, 2)).tolist(), datasets.List(kinds("float64"), 2)),
        "small": (rng.integers(0, 9, count).tolist(), kinds("uint8")),
        "score": (rng.random(count).tolist(), kinds("float64")),
        "flag": ([n % 2 == 0 for n in range(count)], kinds("bool")),
        "label": ([n % 2 for n in range(count)], datasets.ClassLabel(names=["no", "yes"])),
        "text": ([f"{text} \N{SNOWMAN}" for text in TEXTS], kinds("string")),
    }
    features = datasets.Features({name: kind for name, (_, kind) in columns.items()})
    whole = datasets.Dataset.from_dict({n: cells for n, (cells, _) in columns.items()}, features)
    return datasets.concatenate_datasets([whole.select(range(4, count)), whole.select(range(3))])


NUMBERS = ["ids", "fixed", "small", "score", "flag", "label"]
FORMATS = {
    "none": lambda it: it,
    "torch": lambda it: it.with_format("torch"),
    "numpy": lambda it: it.with_format("numpy", NUMBERS),
    "some columns": lambda it: it.with_format("torch", ["ids"], output_all_columns=True),
    "shuffled": lambda it: it.shuffle(seed=0).select(range(2, 17)).with_format("torch"),
    "a subset": lambda it: data.Subset(it.with_format("torch"), range(3, 16)),
    "concatenated": lambda it: data.ConcatDataset([it.with_format("torch")] * 2),
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("workers", [0, 2])
def test_an_arrow_dataset_equals_stock(form, workers):
    batches = [[0, 1, 12], [-1, -2, 3], [2, 400], [np.int64(7)], [*range(13)]]
    compare_whole(FORMATS[form](table()), batch_sampler=batches, num_workers=workers)


def test_a_later_format_is_seen():
    def program(loader):
        before = drain(loader)
        loader.dataset.set_format("torch", ["ids"])
        return before, drain(loader)

    compare_whole(table, program, batch_size=4)


@pytest.mark.parametrize(
    ("reason", "cells"), [("missing values", [[1], None]), ("more than numbers", [[[1]], [[2]]])]
)
def test_other_columns_are_left_to_the_library(reason, cells):
    dataset = datasets.Dataset.from_dict({"x": cells})
    loader, _ = compare(dataset, path="python", collate_fn=list)
    assert reason in loader.explain().reasons[0]


def tokenised(**more):
    return datasets.Dataset.from_dict({**tokenizer()(TEXTS, return_token_type_ids=True), **more})


PADDINGS = {
    "longest": ({}, {}),
    "a multiple": ({}, {"pad_to_multiple_of": 4}),
    "a length": ({}, {"padding": "max_length", "max_length": 8}),
    "too short a length": ({}, {"padding": "max_length", "max_length": 5}),
    "on the left": ({"padding_side": "left"}, {}),
    "no mask": ({"model_input_names": ["input_ids"]}, {}),
}


@pytest.mark.sanitized
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("form", "workers"), [(None, 0), ("torch", 0), ("numpy", 2)])
def test_padding_equals_the_collators(padding, form, workers):
    dataset = tokenised(label=[n % 2 for n in range(19)], weight=[n / 3 for n in range(19)])
    dataset = (
        dataset.remove_columns("attention_mask")
        if form == "torch" or "mask" in padding
        else dataset
    )
    of_tokenizer, of_collator = PADDINGS[padding]
    collator = transformers.DataCollatorWithPadding(tokenizer(**of_tokenizer), **of_collator)
    options = {"batch_size": 4, "num_workers": workers, "collate_fn": collator}
    compare_whole(dataset.with_format(form), **options)


class Encoded(data.Dataset):
    def __init__(self, make):
        self.fields, self.make = tokenizer()(TEXTS, padding=True), make

    def __len__(self):
        return len(self.fields.input_ids)

    def __getitem__(self, i):
        sample = {name: self.make(rows[i]) for name, rows in self.fields.items()}
        return {**sample, "label": self.fields["input_ids"][i][0], "text": "left out"}


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
@pytest.mark.parametrize("workers", [0, 2])
def test_the_default_data_collator_equals_stock(make, workers):
    collator = transformers.default_data_collator
    compare_whole(Encoded(make), batch_size=4, num_workers=workers, collate_fn=collator)


@pytest.mark.parametrize("label", [np.float64(0.1), np.int32(1), np.int64(1), True, [1, 2]])
def test_a_label_keeps_the_dtype_that_the_collator_gives_it(label):
    samples = [{"input_ids": np.full(1 + n, 2), "label": label} for n in range(4)]
    collator = transformers.DataCollatorWithPadding(tokenizer())
    compare_whole(samples, batch_size=2, collate_fn=collator)


def test_a_first_row_without_tokens_changes_no_dtype():
    small = datasets.List(datasets.Value("int8"))
    features = datasets.Features({"input_ids": small, "labels": small})
    dataset = datasets.Dataset.from_dict({"input_ids": [[], [2]], "labels": [[1, 0]] * 2}, features)
    collator = transformers.DataCollatorWithPadding(tokenizer())
    compare_whole(dataset, batch_size=2, collate_fn=collator)


class Tokenising(data.Dataset):
    def __init__(self):
        self.tokenizer = tokenizer()

    def __len__(self):
        return len(TEXTS)

    def __getitem__(self, i):
        return self.tokenizer(TEXTS[i])["input_ids"][0]


def test_explain_advises_to_tokenize_once():
    loader, _ = compare(Tokenising(), path="python")
    assert "return self.tokenizer(TEXTS[i])" in repr(loader.explain())
    assert "tokenize once" in repr(loader.explain())
