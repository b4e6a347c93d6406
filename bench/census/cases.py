"""The register of the census, and the synthetic data that its datasets share."""

import os
import string
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

N, FILES = 2048, 48
"""Samples, and the distinct files that a dataset of files cycles through."""
WORDS = [a + b + c for a in "bdgklmnprt" for b in "aeiou" for c in ("n", "sk", "lter", "ving")]
CODES = {letter: code for code, letter in enumerate(" " + string.ascii_lowercase, 1)}


class Case(NamedTuple):
    dataset: Dataset
    batch_size: int
    collate_fn: Callable | None = None


CENSUS: dict[str, Callable[[Path], Case]] = {}
"""By name, a function of a scratch folder."""


def case(name, batch_size, collate_fn=None):
    """Registers a dataset class, whose constructor takes a generator and a folder of its own."""

    def register(cls):
        def build(folder):
            own = Path(folder) / cls.__name__
            own.mkdir(parents=True, exist_ok=True)
            dataset = cls(np.random.default_rng(0), own)
            return Case(dataset, batch_size, collate_fn or getattr(dataset, "collate", None))

        build.__doc__ = cls.__doc__
        CENSUS[name] = build
        return cls

    return register


class Sized(Dataset):
    count = N

    def __len__(self):
        return self.count


def floats(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def id_lists(rng, shortest, longest, top):
    return [rng.integers(1, top, n).tolist() for n in rng.integers(shortest, longest, N)]


def sentences(rng, shortest, longest):
    return [" ".join(WORDS[i] for i in ids) for ids in id_lists(rng, shortest, longest, len(WORDS))]


def word_tokenizer():
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    known = ["<pad>", "<unk>", "<s>", "</s>", "user", "assistant", *WORDS]
    core = Tokenizer(models.WordLevel({w: i for i, w in enumerate(known)}, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        unk_token="<unk>",
        bos_token="<s>",
        eos_token="</s>",
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        chat_template="{% for m in messages %}<s> {{ m.role }} {{ m.content }} </s> {% endfor %}",
    )
