"""Datasets of language models."""

import random
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from .cases import CODES, WORDS, N, Sized, case, id_lists, sentences, word_tokenizer


@case("language: character windows of a string", 64)
class CharacterWindows(Sized):
    """Modelled on karpathy/minGPT."""

    def __init__(self, rng, folder):
        self.options = SimpleNamespace(context=128)
        self.text, self.codes = " ".join(sentences(rng, 2, 4)), dict(CODES)

    def __getitem__(self, at):
        ids = [self.codes[letter] for letter in self.text[at : at + self.options.context + 1]]
        return torch.tensor(ids[:-1], dtype=torch.long), torch.tensor(ids[1:], dtype=torch.long)


@case("language: words written into zeros", 32)
class SpelledNames(Sized):
    """Modelled on karpathy/makemore."""

    def __init__(self, rng, folder):
        self.names, self.codes, self.width = sentences(rng, 1, 3), dict(CODES), 16

    def spell(self, name):
        return torch.tensor([self.codes[letter] for letter in name], dtype=torch.long)

    def __getitem__(self, i):
        ids = self.spell(self.names[i])
        given = torch.zeros(self.width, dtype=torch.long)
        given[1 : len(ids) + 1] = ids
        wanted = torch.zeros(self.width, dtype=torch.long)
        wanted[: len(ids)] = ids
        wanted[1 + len(ids) :] = -1
        return given, wanted


def pad_and_shift(rows, end=50256, limit=None, device="cpu"):
    width = max(len(row) + 1 for row in rows)
    givens, wanteds = [], []
    for row in rows:
        ids = row.copy()
        ids += [end]
        ids = ids + [end] * (width - len(ids))
        given, wanted = torch.tensor(ids[:-1]), torch.tensor(ids[1:])
        ends = torch.nonzero(wanted == end).squeeze()
        if ends.numel() > 1:
            wanted[ends[1:]] = -100
        if limit is not None:
            given, wanted = given[:limit], wanted[:limit]
        givens.append(given)
        wanteds.append(wanted)
    return torch.stack(givens).to(device), torch.stack(wanteds).to(device)


@case("language: id lists padded and shifted in collate", 8, partial(pad_and_shift, limit=1024))
class IdLists(Sized):
    """Modelled on rasbt/LLMs-from-scratch, chapter 7."""

    def __init__(self, rng, folder):
        self.rows = id_lists(rng, 35, 100, 50000)

    def __getitem__(self, i):
        return self.rows[i]


@dataclass
class PadFields:
    tokenizer: SimpleNamespace

    def __call__(self, rows):
        ids, wanted = tuple([row[name] for row in rows] for name in ("input_ids", "labels"))
        blank = self.tokenizer.pad_token_id
        ids = pad_sequence(ids, batch_first=True, padding_value=blank)
        wanted = pad_sequence(wanted, batch_first=True, padding_value=-100)
        return dict(input_ids=ids, labels=wanted, attention_mask=ids.ne(blank))  # noqa: C408


@case("language: ragged tensors with pad_sequence", 4, PadFields(SimpleNamespace(pad_token_id=0)))
class RaggedTensors(Sized):
    """Modelled on tatsu-lab/stanford_alpaca (a namespace stands in for the tokenizer's pad id)."""

    def __init__(self, rng, folder):
        self.ids = [torch.from_numpy(rng.integers(1, 32000, n)) for n in rng.integers(40, 300, N)]
        self.wanted = [ids.clone().index_fill_(0, torch.tensor(0), -100) for ids in self.ids]

    def __getitem__(self, i):
        return dict(input_ids=self.ids[i], labels=self.wanted[i])  # noqa: C408


@case("language: rows of a BatchEncoding", 16)
class EncodedRows(Sized):
    """Modelled on the custom dataset of the Hugging Face documentation."""

    def __init__(self, rng, folder):
        self.encoded = word_tokenizer()(sentences(rng, 5, 30), padding="max_length", max_length=128)
        self.classes = rng.integers(0, 2, N).tolist()

    def __getitem__(self, i):
        fields = {name: torch.tensor(rows[i]) for name, rows in self.encoded.items()}
        fields["labels"] = torch.tensor(self.classes[i])
        return fields


@case("language: tokenizer called per sample", 8)
class Reviews(Sized):
    """Modelled on abhishekkrthakur/bert-sentiment (a call in place of its encode_plus)."""

    def __init__(self, rng, folder):
        self.texts = np.array(sentences(rng, 20, 160), dtype=object)
        self.stars, self.tokenizer, self.width = rng.integers(0, 2, N), word_tokenizer(), 128

    def __getitem__(self, i):
        text = " ".join(str(self.texts[i]).split())
        got = self.tokenizer(text, add_special_tokens=True, max_length=self.width, truncation=True)
        filler = [0] * (self.width - len(got["input_ids"]))
        return {
            "words": torch.tensor(got["input_ids"] + filler, dtype=torch.long),
            "seen": torch.tensor(got["attention_mask"] + filler, dtype=torch.long),
            "parts": torch.tensor(got["token_type_ids"] + filler, dtype=torch.long),
            "stars": torch.tensor(self.stars[i], dtype=torch.float),
        }


@case("language: chat template and a scanned loss mask", 16)
class Chats(Sized):
    """Modelled on jingyaogong/minimind."""

    def __init__(self, rng, folder):
        self.tokenizer, self.width = word_tokenizer(), 512
        self.opens, self.closes = self.tokenizer(["<s> assistant", "</s>"]).input_ids
        self.chats = [
            {"turns": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]}
            for q, a in zip(sentences(rng, 8, 40), sentences(rng, 30, 200), strict=True)
        ]

    def answers(self, ids):
        scored, at = [0] * len(ids), 0
        while at < len(ids):
            if ids[at : at + len(self.opens)] != self.opens:
                at += 1
                continue
            first = at = at + len(self.opens)
            while at < len(ids) and ids[at : at + len(self.closes)] != self.closes:
                at += 1
            at += len(self.closes)
            for k in range(first + 1, min(at + 1, self.width)):
                scored[k] = 1
        return scored

    def __getitem__(self, i):
        turns = self.chats[i]["turns"].copy()
        tools = turns[0].get("tools") if turns and turns[0]["role"] == "system" else None
        text = self.tokenizer.apply_chat_template(turns, tokenize=False, tools=tools)
        ids = self.tokenizer(text).input_ids[: self.width]
        ids += [self.tokenizer.pad_token_id] * (self.width - len(ids))
        return (
            torch.tensor(ids[:-1], dtype=torch.long),
            torch.tensor(ids[1:], dtype=torch.long),
            torch.tensor(self.answers(ids)[1:], dtype=torch.long),
        )


@case("language: sentence pairs masked word by word", 64)
class MaskedPairs(Sized):
    """Modelled on codertimo/BERT-pytorch."""

    def __init__(self, rng, folder):
        self.pairs = list(zip(sentences(rng, 6, 30), sentences(rng, 6, 30), strict=True))
        ids = {word: i for i, word in enumerate(WORDS, 5)}
        self.lexicon = SimpleNamespace(ids=ids, blank=0, unknown=1, stop=2, go=3, hidden=4)
        self.width = 64

    def pair(self, i):
        if random.random() > 0.5:
            return self.pairs[i][0], self.pairs[i][1], 1
        return self.pairs[i][0], self.pairs[random.randrange(len(self.pairs))][1], 0

    def hide(self, sentence):
        lexicon, words, truth = self.lexicon, sentence.split(), []
        for k, word in enumerate(words):
            words[k] = lexicon.ids.get(word, lexicon.unknown)
            roll = random.random()
            if roll >= 0.15:
                truth.append(0)
                continue
            truth.append(words[k])
            roll /= 0.15
            if roll < 0.8:
                words[k] = lexicon.hidden
            elif roll < 0.9:
                words[k] = random.randrange(len(lexicon.ids))
        return words, truth

    def __getitem__(self, i):
        left, right, follows = self.pair(i)
        (left, left_truth), (right, right_truth) = self.hide(left), self.hide(right)
        left = [self.lexicon.go] + left + [self.lexicon.stop]  # noqa: RUF005
        right = right + [self.lexicon.stop]  # noqa: RUF005
        ids = (left + right)[: self.width]
        truth = ([0] + left_truth + [0] + right_truth + [0])[: self.width]  # noqa: RUF005
        sides = ([1 for _ in range(len(left))] + [2 for _ in range(len(right))])[: self.width]
        filler = [self.lexicon.blank for _ in range(self.width - len(ids))]
        ids.extend(filler)
        truth.extend(filler)
        sides.extend(filler)
        fields = {"ids": ids, "truth": truth, "sides": sides, "follows": follows}
        return {name: torch.tensor(field) for name, field in fields.items()}
