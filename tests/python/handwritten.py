"""Datasets as people write them. Each is the body of a `__getitem__(self, i)`."""

import importlib.util
import textwrap
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from parity import training_chain

LENGTH = 23

_MODULE = """
import os, random
from pathlib import Path
import numpy as np, torch
from PIL import Image
from handwritten import Holder
SCALE = 3
{preamble}

class Own(Holder):
    def __getitem__(self, i):
{body}
"""


def define(folder, body, preamble=""):
    path = folder / "own.py"
    indented = textwrap.indent(textwrap.dedent(body), " " * 8)
    path.write_text(_MODULE.format(preamble=textwrap.dedent(preamble), body=indented))
    specification = importlib.util.spec_from_file_location("own", path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module.Own


class Holder(data.Dataset):
    offset = 2

    def __init__(self, photos):
        rng = np.random.default_rng(0)
        self.array = rng.normal(0, 50, (40, 6))
        self.x = torch.from_numpy(self.array).float()
        self.cube = torch.arange(40 * 24).view(40, 2, 3, 4)
        self.classes = rng.integers(0, 10, 40)
        self.y = torch.from_numpy(self.classes.copy())
        self.labels = self.classes.tolist()
        self.order = rng.permutation(40).tolist()
        self.rows = self.array.tolist()
        self.tensors = list(self.x.clone())
        self.names = [f"name {n}" for n in self.labels]
        self.records = [{"x": x, "name": f"name {n % 10}"} for n, x in enumerate(self.rows)]
        self.numbers = {f"name {n}": 9 - n for n in range(10)}
        self.fields = {"x": self.x, "y": self.classes}
        self.mean = self.x.mean(0)
        self.columns = [4, 0]
        self.options = Namespace(window=5, train=True, split="train")
        self.inner = data.TensorDataset(self.x, self.y)
        self.pixels = rng.integers(0, 256, (40, 20, 18, 3), dtype=np.uint8)
        self.grey = torch.from_numpy(self.pixels[..., 0].copy())
        self.sized = [self.pixels[n, : 9 + n % 7, n % 5 :].copy() for n in range(40)]
        self.transform = training_chain()
        self.grey_transform = v1.Compose([v1.RandomCrop(16, 2), v1.ToTensor()])
        self.from_array = v1.Compose([v1.ToPILImage(), training_chain()])
        self.target_transform = None
        self.count = 0

        self.root, self.folder = str(photos), ImageFolder(photos)
        self.paths = [path for path, _ in self.folder.samples[:40]]
        self.files = [str(Path(path).relative_to(photos)) for path in self.paths]
        self.root_path = Path(photos)
        self.table = pd.DataFrame({"file": self.files, "label": self.classes, "size": self.x[:, 0]})
        self.numeric = self.table[["label", "size"]]
        self.shuffled = self.table.sample(frac=1, random_state=0)
        self.series = self.table["label"].copy()

    def __len__(self):
        return LENGTH

    def pair(self, at, scale=1):
        return self.x[at] * scale, self.y[at]

    @staticmethod
    def _load(path):
        return Image.open(path).convert("RGB")


def _file(path, target="self.labels[i]"):
    return f'return self.transform(Image.open({path}).convert("RGB")), {target}'


# Whole batches of these are made by a few operations, with no call for each sample.
DENSE = {
    "with the index": "x = self.x[i]\ny = self.y[i]\nreturn x, y, i",
    "one value": "return self.x[i]",
    "the same twice": "x = self.x[i].double()\nreturn x, x, i, i",
    "arrays": "return self.array[i], self.classes[i], self.array[i, 0]",
    "slices": "return self.x[i, :-1], self.x[i][-1], self.array[i, 1::2], self.cube[i, ..., None, 1]",
    "reversed": "return self.array[i, ::-1].copy()",
    "another axis": "return self.x[:, i % 6], self.cube[..., i % 4], self.x[:, 2][i]",
    "window": "n = self.options.window\nreturn self.x[i : i + n], self.array[i + n, 0]",
    "two windows": "w = self.x[i : i + 9]\nreturn w[:-1], w[1:], self.y[i + 1 : i + 8 : 3]",
    "window on a column": "s = i // 2\ne = s + 4\nreturn self.array[s:e, :2], self.x[:, i % 3 : i % 3 + 2]",
    "offset in place": "i += self.offset\nreturn self.x[i], i * SCALE, (3 - i) % 7",
    "lookup": "return self.x[self.order[i]], self.array[self.y[i]], self.x[self.classes[i]]",
    "negative": "return self.x[i - 30]",
    "dict": 'return {"x": self.fields["x"][i], "more": {"y": self.fields["y"][i], 3: [i]}}',
    "dict by steps": 'sample = {}\nsample["x"] = self.x[i]\nsample["y"] = dict(y=self.y[i])\nreturn sample',
    "torch.tensor": """
        return (
            torch.tensor(self.array[i], dtype=torch.float32),
            torch.tensor(self.classes[i], dtype=torch.long),
            torch.tensor(self.labels[i]),
            torch.tensor([self.labels[i]], dtype=torch.float),
            torch.tensor(self.x[i]),
            torch.tensor(i),
        )
    """,
    "as_tensor": "return torch.as_tensor(self.array[i]), torch.from_numpy(self.array[i]).float()",
    "legacy": "return torch.FloatTensor(self.array[i]), torch.LongTensor([self.labels[i]])",
    "methods": """
        x, y = self.x[i], self.y[i]
        return x.long(), y.float(), x.to(torch.float64), y.type(torch.IntTensor), x.clone().numpy()
    """,
    "numbers": "return int(self.y[i]), float(self.x[i, 0]), self.y[i].item(), int(self.array[i, 1])",
    "numpy": "return self.array[i].astype('float32'), np.array(self.y[i]), np.float32(self.labels[i])",
    "shapes": """
        c = self.cube[i]
        return c.permute(2, 0, 1), c.view(-1), c[0].T.reshape(2, 6), self.y[i].unsqueeze(0)
    """,
    "shapes after a cast": "return np.transpose(self.pixels[i].astype(np.float32), (2, 0, 1))[1:]",
    "arithmetic": "return (self.x[i] - self.mean) / 3.7, self.pixels[i] / 255.0, self.y[i] - 1",
    "method arithmetic": "return self.grey[i].float().div(255)",
    "unpacking a row": "a, b = self.cube[i]\nreturn b, a",
    "conditions": """
        if self.target_transform is not None or not self.options.train:
            return 0
        elif self.options.split in ("val", "test") or self.options.split != "train":
            return 1
        return self.x[i] if self.transform else self.y[i]
    """,
    "a tensor as index": "if torch.is_tensor(i):\n    i = i.tolist()\nreturn self.x[i]",
    "length": "return self.x[i % len(self.x)], self.y[len(self) - 1 - i], self.y[self.x.size(0) - 1 - i]",
    "a helper": "x, y = self.pair(i, scale=2)\nreturn y, x",
    "an inner dataset": "x, y = self.inner[i]\nreturn x, y, i",
    "an unused row": "unused = self.x[i]\nreturn self.y[i]",
}

LISTED = {
    "lists": "return self.tensors[i], self.labels[i], self.rows[i], self.names[i]",
    "strings": 'return {"name": self.names[i], "pair": (self.names[i], f"{i:03d}.{self.names[i]!r}")}',
    "only a string": "return self.names[i]",
    "list to tensor": "return torch.tensor(self.rows[i]), torch.tensor(self.labels[i : i + 4])",
    "records": 'r = self.records[i]\nreturn torch.Tensor(r["x"]), self.numbers[r["name"]]',
    "constants": 'return self.x[i], 0, 1.5, "text", self.mean',
    "whole arrays": "return (self.x[i] - self.mean[0]) / self.mean.view(-1), torch.zeros(3), self.x[i].size(0)",
    "odd spellings": """
        if self.labels != None:
            x = self.array[i % len(self.table)].astype("f4")
        return (*self.inner[i], torch.from_numpy(x).to(torch.device("cpu")))
    """,
    "strides of length 1": "return self.cube[i, None, :1, :1].permute(0, 3, 1, 2) * 2",
    "chosen columns": "return self.x[i, self.columns], self.cube[i][i % 2]",
    "half": "return self.x[i].half(), self.array[i].astype(np.float16), self.x[i].bfloat16()",
    "narrowing": "return self.x[i].byte(), (self.x[i] * 1e30).long(), self.y[i] > 4",
    "one-hot": "return torch.nn.functional.one_hot(self.y[i], num_classes=10)",
    "parsing": 'return int(self.names[i].split(" ")[1]), self.names.index(self.names[i])',
    "pandas cells": """
        t = self.table
        return t.iloc[i, 1], t.loc[i, "size"], t["label"][i], t.label.iloc[i], t["file"].values[i]
    """,
    "pandas labels": 's = self.shuffled\nreturn s["label"][i], s.at[i, "file"], s.iat[i, 1], self.series[i]',
    "pandas rows": 'r = self.table.iloc[i]\nreturn r["label"], r.file, self.numeric.iloc[i]["label"]',
}

IMAGES = {
    "fromarray": """
        image = Image.fromarray(self.pixels[i])
        if self.transform:
            image = self.transform(image)
        return image, self.labels[i]
    """,
    "grey": "return self.grey_transform(Image.fromarray(self.grey[i].numpy())), int(self.y[i])",
    "grey to RGB": 'return self.transform(Image.fromarray(self.pixels[i, :, :, 1]).convert("RGB"))',
    "after a cast": "return self.transform(Image.fromarray(self.cube[i, 0].numpy().astype('uint8')).convert('RGB'))",
    "of several sizes": "return self.transform(Image.fromarray(self.sized[i])), i",
    "ToPILImage": "return self.from_array(self.pixels[i])",
    "path from a list": _file("self.paths[i]"),
    "os.path.join": _file("os.path.join(self.root, self.files[i])", "self.files[i]"),
    "Path": _file("self.root_path / self.files[i]", "torch.tensor(self.labels[i])"),
    "new Path": _file("str(Path(self.root) / self.files[i])", "self.x[i]"),
    "f-string": _file('f"{self.root}/{self.files[i]}"'),
    "sum of strings": _file('self.root + "/" + self.files[i]'),
    "pandas column": _file(
        "os.path.join(self.root, self.table.iloc[i, 0])", "self.table.iloc[i, 1]"
    ),
    "pandas row": "row = self.shuffled.iloc[i]\n"
    + _file("self.root_path / row['file']", "row.label"),
    "in a dict": 'return {"index": i, "image": self.transform(self._load(self.paths[i]))}',
    "a folder's image": "image, label = self.folder[i]\nreturn self.transform(image), label, i",
}

LOOPS = {
    "a loop": "for step in (1, 2):\n    i = i + step\nreturn self.x[i]",
    "nested loops": """
        rows = []
        for first in range(3):
            if first == 1:
                continue
            for place, column in enumerate(self.columns):
                rows.append(self.x[i + first, column] * place)
                for _ in range(2):
                    rows.extend([i] * first)
                break
        return rows + [i]
    """,
    "a while": "n = 0\nwhile n < 3:\n    n += 1\nreturn self.x[i + n]",
    "two views": "m = Image.fromarray(self.pixels[i])\nreturn self.transform(m), self.transform(m)",
}

# Only a script has these.
SCRIPTS = {
    "a branch on the data": "return self.x[i] if self.y[i] > 4 else self.x[0], i and i - 1 or 7",
    "a chain of branches": """
        if 2 < i <= 6 or not self.labels[i]:
            kind, row = "low", self.x[i]
        elif i in (9, 10) or self.names[i].endswith("3"):
            return "early", -self.x[i]
        else:
            kind, row = "high", self.x[i] * 2
        return kind, row
    """,
    "truncation and padding": """
        ids = self.labels[i : 2 * i][:8]
        mask = [1] * len(ids)
        if len(ids) < 8:
            mask += [0] * (8 - len(ids))
            ids = ids + [0] * (8 - len(ids))
        return {"ids": torch.LongTensor(ids), "mask": torch.tensor(mask, dtype=torch.bool)}
    """,
    "filled buffers": """
        row, more = np.zeros((7, 1), np.float32), torch.full((7,), -1)
        row[-(1 + i % 6) :, 0] = self.array[i, : 1 + i % 6]
        more[: i % 4] = self.y[: i % 4]
        more[more > 5] = 0
        return row, more, torch.nn.functional.pad(self.x[i, : i % 6], (0, 6 - i % 6))
    """,
    "a loop over the data": """
        total, before = 0, 1
        for value in self.order[: i + 1]:
            if value % 7 == 0:
                continue
            if value > 37:
                break
            total, before = before + value, total
        else:
            total = -total
        return total, before
    """,
    "rejection": """
        other = random.randrange(10)
        while other in self.labels[i : i + 5]:
            other = random.randint(0, 12)
        return other
    """,
    "draws": """
        start = np.random.randint(0, 30)
        noise = torch.randn(6) * random.uniform(0, 1) + np.random.normal()
        return self.x[start] + noise, random.choice(self.names), torch.randint(9, (2,)), random.random()
    """,
    "an assert and a raise": """
        assert len(self.rows[i]) == 6, "a short row"
        if i == 5:
            raise KeyError(f"sample {i}")
        first, *rest = self.rows[i]
        return first, np.mean(rest)
    """,
    "types of the data": """
        value = self.tensors[i] if i % 2 else self.rows[i]
        if isinstance(value, list):
            value = torch.tensor(value)
        return value, self.numbers.get(self.names[i] + " ") is None
    """,
    "a read-only look at columns": "return torch.tensor(self.array.T[:, i : i + 4]).sum(0) / 3",
}
SCRIPTS_WITH_INNER_CODE = {
    "a look-up for each character": """
        codes = [self.numbers.get(f"name {c}", 0) for c in str(1000 + 37 * i) if c != " "]
        return torch.tensor(codes[:-1]), sum(code * n for n, code in enumerate(codes))
    """,
    "generators": "return tuple(self.x[i + n] for n in range(2)), max(v for v in self.rows[i])",
}

FORMS = {**DENSE, **LISTED, **IMAGES, **LOOPS}

# Their code objects differ between releases, so one Python cannot be fed another's.
INNER_CODE = {
    "a comprehension": "n = 7\nreturn [self.x[i + n] for n in range(3) if n != 1], n",
    "nested comprehensions": "return [[self.x[i + a, b] for b in self.columns] for a in (0, 2)]",
    "map": "a, b = map(lambda n: self.x[i + n], (0, 3))\nreturn b, a",
    "zip": "return [self.x[i, a] * b for a, b in zip(self.columns, (2, 3, 4))]",
    "late binding": "fs = [lambda j: self.x[j + n] for n in range(2)]\nreturn [f(i) for f in fs]",
    "an inner function": "def row(n):\n    return self.x[i + n]\ni = i + 1\nreturn row(0), row(1)",
    "super beside a closure": "return [self.x[i + n] for n in (0, 1)], super().pair(i)",
}
