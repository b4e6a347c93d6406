"""Seeded, made-up `__getitem__` methods and collate functions, with near misses among them."""

import copy
import functools
import random
import textwrap
import warnings

import numpy as np
import pandas as pd
import torch

LENGTH = 14
MODULE = """
import math, random
import numpy as np, torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence
from random_datasets import Stored

class Base(Stored):
    def step(self, value):
        return value

    def __getitem__(self, i):
{body}

class Own(Base):
{override}

def collate(samples):
    return {collation}
"""


class Stored(torch.utils.data.Dataset):
    def __init__(self):
        rng = np.random.default_rng(1)
        numbers = rng.normal(0, 40, (20, 4))
        self.f64, self.fortran = numbers, np.asfortranarray(numbers[::-1])
        self.f32, self.column = numbers.astype(np.float32), numbers[:, :1].copy()
        self.u8 = rng.integers(0, 256, (20, 4), dtype=np.uint8)
        self.i64 = rng.integers(-3, 9, (20, 4))
        self.cube = rng.integers(-99, 99, (20, 2, 1, 3), dtype=np.int16)
        self.edges = np.array(
            [0, -0.0, np.inf, np.nan, 1e39, -0.5, 2**24 + 1, 1e-46, 255.9, -1] * 2
        )
        self.large = np.array(
            [0, 2**31, -(2**31) - 1, 2**53 + 1, 2**63 - 1, 255, 256, -1, 1, 2] * 2
        )
        self.frozen = self.f32.copy()
        self.frozen.flags.writeable = False
        self.t32, self.t64 = torch.tensor(self.f32), torch.tensor(self.i64)
        self.t8, self.half = torch.tensor(self.u8), torch.tensor(self.f32).half()
        self.turned = torch.tensor(numbers.T.copy()).T
        self.ids = [rng.integers(0, 9, 1 + n % 5).tolist() for n in range(20)]
        self.mixed = [[1, 2.5, True, 2**40, 2**70, -0.0, None][n % 7] for n in range(20)]
        self.pieces = [torch.tensor(row) for row in self.ids]
        self.words = ["ab", "bca", "c", "abz"] * 5
        self.codes = {"a": 1, "b": 2, "c": 300}
        self.table = pd.DataFrame({"a": numbers[:, 0], "b": self.i64[:, 0], "c": self.f32[:, 1]})
        self.floats = pd.DataFrame(numbers.copy(), columns=[*"wxyz"], index=rng.permutation(20))

    def __len__(self):
        return LENGTH


_STORED = [
    "f64",
    "fortran",
    "f32",
    "column",
    "u8",
    "i64",
    "cube",
    "edges",
    "large",
    "frozen",
    "t32",
    "t64",
    "t8",
    "half",
    "turned",
]
_KEYS = "i;i;i;i - 3;i * 2;i : i + 3;i - 2 : i;i, ...;i : i + 2, None;i : i + 4 : 2;[i, 0];i, -1"
_STARTS = """
self.{stored}[{key}]|self.{stored}[{key}]|self.{stored}[{key}]|self.{stored}[{key}]|self.ids[i]
self.ids[i][:3]|self.mixed[i]|self.pieces[i]|[self.codes[c] for c in self.words[i]]|i|i % 3
[self.codes.get(c, 0) for c in self.words[i] if c != 'a']|self.table.iloc[i].values
self.table.iloc[i, 1:].values|self.table['b'][i]|self.table.iloc[i]['b']|self.floats.loc[i, 'x']
self.floats.iloc[i : i + 3][['y', 'w']].values|self.floats.iloc[i].to_numpy()|self.floats.z.iloc[i]
random.randint(0, i)|np.random.rand(4)|torch.randint(5, (4,))|random.random()|{number}
np.zeros({count}, {numpy})|torch.ones({count}, dtype={torch})|torch.full((2, {count}), {number})
"""
_CHANGES = """
torch.tensor({a})|torch.tensor({a}, dtype={torch})|torch.as_tensor({a})|torch.from_numpy({a})
np.array({a})|np.asarray({a}, dtype={numpy})|{a}.astype({numpy})|{a}.to({torch})|{a}.float()|{a}.long()
torch.LongTensor([{a}])|torch.FloatTensor([*{a}])|np.float32({a})|int({a})|float({a})|{a}.item()
{a}.tolist()|{a}.clone()|{a}.copy()|{a}.contiguous()|{a}.numpy()|len({a})|{a}.shape[0]|{a}.size(-1)
{a}.T|{a}.t()|{a}.reshape(-1)|{a}.view(2, -1)|{a}.flatten()|{a}.unsqueeze({axis})|{a}.squeeze()
np.expand_dims({a}, {axis})|{a}.transpose(1, 0)|{a}.permute(2, 0, 1)|{a}.squeeze({axis})
{a}[{axis}]|{a}[1:]|{a}[:-1]|{a}[::-1]|{a}[..., :2]|{a}[None]|{a}[:{b}]|{a}[{b}]|{a}[:, 0]|{a}[5:]
{a} {operator} {b}|{a} {operator} {b}|{a} {operator} {number}|{a} {operator} {number}
{number} {operator} {a}|-{a}|{a} + [0] * (5 - len({a}))|[{a}, {b}]|({a}, {b})|{{'k': {a}}}
np.concatenate(({a}, {b}))|torch.cat([{a}, {b}], dim={axis})|torch.stack([{a}, {b}], {axis})
np.stack([{a}, {b}], axis={axis})|F.pad({a}, (1, {count}), value={number})|np.pad({a}, (0, {count}))
torch.zeros_like({a})|np.full_like({a}, {number})|{a}.sum()|{a}.mean(0)|max({a})|self.step({a})
{a} if i % 2 else {b}|{a} and {b}|sum(v for v in {a})|[v * n for n, v in enumerate({a})]|sorted({a})
isinstance({a}, (list, torch.Tensor))|{a} is None|not {a}|[p + q for p, q in zip({a}, {b})]
"""
_STATEMENTS = """
{a}[{axis}] = {b}|{a}[:2] = {number}|{a}[1:] = {b}|{a}[{a} > 2] = {number}|{a} += {b}|{a} *= 2
{a}.append({b})|{a}, {b} = {b}, {a}|if i > 6:\\n    {a} = {b}|if i % 5 == 4:\\n    return {a}, {a}
for n in range(i % 3):\\n    {a} = {a} + {b}|assert i != 7, 'seven'|{a}, *{b} = {a}
for v in {a}:\\n    if v > 3:\\n        break\\n    {b} = v|n = 0\\nwhile n < i:\\n    n += 4\\n    {a} = n
for n in (1, 2):\\n    if i < 4 * n:\\n        continue\\n    {a}, {b} = {b}, n
try:\\n    {a} = {b}[i]\\nexcept (IndexError, TypeError):\\n    {a} = {b}
"""
_COLLATIONS = """
torch.utils.data.default_collate(samples)|samples|[s[0] for s in samples]|list(zip(*samples))
pad_sequence([s[0] for s in samples], batch_first=True, padding_value=-1)
pad_sequence([torch.tensor(s[1]) for s in samples])|torch.stack([s[0] for s in samples]) * 2
torch.tensor([s[1] for s in samples])|np.stack([a for a, _ in samples])
sorted(samples, key=lambda s: len(s[0]), reverse=True)|torch.cat([s[1] for s in samples])
"""
_WORDS = {
    "stored": _STORED,
    "key": _KEYS.split(";"),
    "number": [
        "0",
        "1",
        "2",
        "3",
        "-1",
        "255",
        "300",
        "0.1",
        "2.5",
        "-0.0",
        "1e30",
        "True",
        "2**31",
        "2**62",
    ],
    "count": ["0", "1", "3", "i % 3"],
    "axis": ["0", "0", "1", "-1"],
    "operator": ["+", "-", "*", "/", "+", "-", "*", "/", "//", "%", "==", "!=", "<", ">="],
    "numpy": [
        f"np.{n}" for n in ["float32", "float64", "int64", "int32", "uint8", "bool_", "float16"]
    ],
    "torch": [
        f"torch.{n}" for n in ["float32", "float64", "int64", "int32", "uint8", "bool", "float16"]
    ],
}


def _choices(text):
    return text.strip().replace("\n", "|").replace("\\n", "\n").split("|")


def _source(lines, result, override="    pass", collation="samples"):
    body = textwrap.indent("\n".join([*lines, f"return {result}"]), " " * 8)
    return MODULE.format(body=body, override=override, collation=collation)


def _is_small(value, depth=5):
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return len(value) < 50 and depth > 0 and all(_is_small(item, depth - 1) for item in items)
    return not isinstance(value, int) or abs(value) < 2**200


@functools.cache
def _stored():
    return vars(Stored())


def _copy(value):
    if isinstance(value, torch.Tensor):
        return value.clone()
    return [*map(_copy, value)] if isinstance(value, list) else copy.copy(value)


def _works(source, rng):
    """For most indices, so that what follows is reached."""
    namespace = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(source, namespace)
        dataset = object.__new__(namespace["Own"])
        vars(dataset).update({name: _copy(value) for name, value in _stored().items()})
        try:
            samples = [dataset[i] for i in rng.sample(range(LENGTH), 2)]
            namespace["collate"](samples)
        except Exception:
            return False
    return _is_small(samples)


def make_up(seed):
    """The source of a module with a dataset `Own`, and a function `collate`."""
    rng, lines, names = random.Random(seed), [], []

    def filled(template):
        words = {word: rng.choice(options) for word, options in _WORDS.items()}
        pool = names or ["i"]
        return template.format(**words, a=rng.choice(pool[-2:]), b=rng.choice(pool))

    for _ in range(rng.randint(2, 9)):
        for _ in range(12):
            kind = rng.random() if len(names) > 1 else rng.random() * 0.4 * len(names)
            name = f"v{len(names)}"
            line = f"{name} = {filled(rng.choice(_choices(_STARTS if kind < 0.2 else _CHANGES)))}"
            if kind > 0.8:
                name, line = names[-1], filled(rng.choice(_choices(_STATEMENTS)))
            # To repeat a list so often would take all memory.
            is_huge = " * " in line and "2**" in line
            if not is_huge and _works(
                _source([*lines, line], f"{name}, ({', '.join(names)})"), rng
            ):
                lines.append(line)
                names += [name] * (name not in names)
                break
    result = f"{(names or ['i'])[-1]}, {rng.choice(names or ['i'])}"
    override = rng.choice(
        ["    pass"] * 3 + ["    def step(self, value):\n        return value * 2"]
    )
    for _ in range(4):
        if _works(
            source := _source(lines, result, override, rng.choice(_choices(_COLLATIONS))), rng
        ):
            break
    return source
