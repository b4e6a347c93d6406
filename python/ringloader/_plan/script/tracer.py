"""The rules for attributes, subscripts, operators, loops and calls in a script.

They need no example. Where a value depends on the index, the step is the very call that Python
would make, and so is right for any plain data.
"""

import operator
import random
import types
from typing import Any

import numpy as np
import torch
from torch.utils import data

from ringloader._compat.fallbacks import NotNative, Unproved
from ringloader._compat.generators import twister_words
from ringloader._core import Action
from ringloader._plan.guards import MISSING, Guards
from ringloader._plan.patch_detection import (
    require_attributes,
    require_default_collate,
    require_function,
    require_tensor_method,
)
from ringloader._plan.program.values import ARRAYS
from ringloader._plan.tracer import datasets, subscripts
from ringloader._plan.tracer.interpreter import Frame
from ringloader._plan.tracer.symbols import (
    Bound,
    Inner,
    Method,
    TablePart,
    Value,
    is_immutable,
    library_name,
)
from ringloader._plan.tracer.tracing import Args, Kwargs
from . import arrow, files, models, sparse, tables, tokenizers
from .builder import Symbol
from .built_ins import BuiltIns
from .calls import ATTRIBUTES, DRAWS, PYTHON_DRAWS, ROWS, TORCH_DRAWS, TORCH_GLOBAL_DRAWS
from .frame import ScriptFrame
from .rules import Rule
from .steps import Gives, Step, Variable

GLOBAL_GENERATORS = {"python": random.getstate.__self__, "numpy": np.random.get_state.__self__}  # type: ignore[attr-defined]
_OWN_GENERATORS = random.Random, np.random.RandomState, np.random.Generator
_IMAGE_LIBRARIES = ("PIL.", "torchvision.", "ringloader._storage.", "cv2.", "None.im")


class HasImages(NotNative):
    """A script makes none."""


class ScriptTracer(BuiltIns):
    def __init__(self, guards: Guards) -> None:
        super().__init__(guards)
        self.generators: dict[str, Variable] = {}  # Inputs, by the names of the state handles.
        self.collate = Variable()  # An input, since `default_collate` differs in a worker.
        self.prologue: list[Step] = []
        self.draws = False

    def frame(self, function: types.FunctionType | Inner, label: str) -> Frame:
        return ScriptFrame(self, function, label)

    def known(self, value: Value) -> Value:
        if type(value) is TablePart:
            return tables.Table(value.table, value.table)
        if tables.is_table(value):
            return tables.Table(value, value)
        return sparse.Sparse(value) if sparse.is_csr(value) else tokenizers.unwrapped(self, value)

    # Datasets

    def sample_of(self, dataset: object, index: Value, is_batched: bool = False) -> Value:
        return self._nested(lambda: self._fetch(self.known(dataset), index, is_batched))

    def _fetch(self, dataset: Any, index: Value, is_batched: bool) -> Value:
        if arrow.is_dataset(dataset):
            return arrow.sample_of(self, dataset, index, is_batched)
        if files.is_hdf5(dataset):
            return files.part_of(self, dataset, index)
        if not self.is_object(dataset):
            self.note_dataset(type(dataset).__name__)
            return self.subscript(dataset, index)
        method = datasets.getitem_of(self, dataset, is_batched)
        if method.holder in datasets.OWN:
            return self._read_own(method.holder, dataset, index, is_batched)
        return self.call(method, [index], {})

    def _read_own(self, cls: type, dataset: Any, index: Value, is_batched: bool) -> Value:
        require_attributes(self.guards, cls, "__getitem__", "__getitems__", "__len__")
        if cls is data.TensorDataset:
            return tuple(
                self.subscript(t, index) for t in datasets.members_of(self, dataset, "tensors")
            )
        if cls is data.ConcatDataset:
            parts = (
                datasets.members_of(self, dataset, n) for n in ("datasets", "cumulative_sizes")
            )
            return self.call(models.concatenated, [*map(tuple, parts), index], {})
        if cls is not data.Subset:
            raise Unproved(f"reads a {cls.__name__}")
        indices = self.variable(self.attribute(dataset, "indices"))
        find = operator.getitem if is_batched else datasets.row_or_rows
        native = "index_by_int", indices, index
        row = self.helper(find, indices, index, native=native, gives=Gives.PART)
        return self.sample_of(self.attribute(dataset, "dataset"), row, is_batched)

    def samples(self, dataset: object, indices: Variable) -> Value:
        def fetch(index: Variable) -> Value:
            self.indices.add(index)
            return self.sample_of(dataset, index, is_batched=True)

        return self.call(models.samples_of, [Rule(fetch), indices], {})

    # Attributes and subscripts

    def attribute(self, owner: Value, name: str) -> Value:
        kind = type(owner)
        if kind is tables.Table:
            return tables.attribute(self, owner, name)
        if kind is sparse.Sparse:
            return sparse.attribute(self, owner, name)
        if (found := tokenizers.attribute(self, owner, name)) is not MISSING:
            return found
        if kind in _OWN_GENERATORS and name in DRAWS:
            return Method(owner, name)
        if kind in ARRAYS and name == "shape":
            return super().attribute(owner, name)
        if kind in (Variable, *ARRAYS) and f".{name}" not in ROWS and name in ATTRIBUTES:
            return self.step(ATTRIBUTES[name], getattr, [owner, name])
        if kind in (Variable, set, frozenset, *ARRAYS) or isinstance(owner, Symbol):
            if f".{name}" not in ROWS:
                raise Unproved(f"uses the method or attribute {name}")
            return Method(owner, name)
        return super().attribute(owner, name)

    def subscript(self, container: Value, key: Value) -> Value:
        kind = type(container)
        if kind is tables.Table:
            return tables.subscript(self, container, key)
        if kind is sparse.Sparse:
            return sparse.subscript(self, container, key)
        if self.is_object(container):
            return self.sample_of(container, key)
        is_fixed = type(key) is int or (kind is not list and is_immutable(key))
        if kind in (list, tuple, dict) and is_fixed:
            self.looked_into.add(id(container))
            return subscripts.constant_item(self, container, key)
        require_tensor_method(self.guards, "__getitem__")
        part = self.use(operator.getitem, container, key)
        if (
            type(key) is slice
            and type(part) is Variable
            and isinstance(step := self.lines[-1], Step)
        ):
            step.gives = Gives.VIEW  # The slice of a list is a new one.
        return part

    # Calls

    def _call(self, function: Value, arguments: Args, keywords: Kwargs) -> Value:
        kind, name = type(function), library_name(function)
        if kind is Rule:
            return function.follow(*arguments, **keywords)
        if kind is Method:
            return self._call_method(function.owner, function.name, arguments, keywords)
        is_torchs = kind is Bound and function.holder in datasets.OWN
        given = [*function.first, *arguments] if is_torchs else arguments
        if is_torchs and function.function.__name__ == "__getitem__" and len(given) == 2:
            return self._read_own(function.holder, given[0], given[1], False)
        if name == library_name(data.default_collate) and len(arguments) == 1 and not keywords:
            require_default_collate(self.guards, function)
            step = Step(Action.collate, [self.variable(arguments[0])], gives=Gives.CONTENTS)
            step.function = self.collate
            return self.add(step)
        if (drawn := self._draw(function, name, arguments, keywords)) is not None:
            return drawn
        is_table = bool(arguments) and type(arguments[0]) is tables.Table
        if is_table and name in ("numpy.array", "numpy.asarray"):
            arguments = [tables.attribute(self, arguments[0], "values"), *arguments[1:]]
        if name in ROWS or name in self._special:
            require_function(self.guards, function, name)
            if name not in self._special:
                return self.use(function, *arguments, **keywords)
            return self._by_rule(self._special[name], name, arguments, keywords)
        if tokenizers.is_padding_collator(function) and len(arguments) == 1 and not keywords:
            return tokenizers.collated(self, function, arguments[0])
        if (kind.__module__, kind.__name__) == ("torchvision.transforms.transforms", "Compose"):
            return self.call(self.special_method(function, "__call__"), arguments, keywords)
        module = function.holder.__module__ if kind is Bound else name or f"{kind.__module__}."
        is_visions = kind is torch.nn.Sequential or module.startswith(_IMAGE_LIBRARIES)
        if is_visions and (kind is not Bound or module.endswith(".coco")):
            raise HasImages
        if kind is Variable or isinstance(function, Symbol):
            raise Unproved("calls a function that depends on the sample")
        return self._follow_call(function, arguments, keywords)

    def _call_method(self, owner: Value, name: str, arguments: Args, keywords: Kwargs) -> Value:
        kind = type(owner)
        if kind is tables.Table:
            return tables.call(self, owner, name, arguments, keywords)
        if kind in _OWN_GENERATORS:
            self.needs_workers = f"{self.label_of(owner)} is a generator of the dataset's own"
            return self._draw_from(Variable(owner), kind, name, arguments, keywords)
        if name == "__getitem__" and len(arguments) == 1 and not keywords:
            return self.subscript(owner, arguments[0])
        if kind is dict and not keywords:
            found = self.dictionary_method(owner, name, arguments)
            if found is not MISSING:
                return found
        if name == "sort" and keywords.get("key") is not None and not arguments:
            ordered = self._by_rule(self._sorted, name, [owner], keywords)
            self.use(operator.setitem, owner, slice(None), ordered)
            return None
        if f".{name}" not in ROWS:
            raise Unproved(f"calls the method {name}")
        require_tensor_method(self.guards, name)
        return self.use(f".{name}", owner, *arguments, **keywords)

    def _draw(self, function: Value, name: str, arguments: Args, keywords: Kwargs) -> Value:
        """None if it is no global generator's function."""
        if name in TORCH_DRAWS or name in TORCH_GLOBAL_DRAWS:
            require_function(self.guards, function, name)
            self.draws = True
            if type(own := keywords.get("generator")) is torch.Generator:
                self.needs_workers = f"{self.label_of(own)} is a generator of the dataset's own"
                keywords = keywords | {"generator": Variable(own)}
            elif name in TORCH_GLOBAL_DRAWS:
                self.needs_workers = f"{name} draws from the global generator"
            elif own is None:
                keywords = keywords | {"generator": self.generators.setdefault("torch", Variable())}
            return self.step(
                (TORCH_DRAWS | TORCH_GLOBAL_DRAWS)[name], function, arguments, keywords
            )
        if type(function) not in (types.MethodType, types.BuiltinFunctionType):
            return None
        for library, generator in GLOBAL_GENERATORS.items():
            if function.__self__ is generator and function.__name__ in DRAWS:
                if library == "numpy" and twister_words(generator) is None:
                    self.needs_workers = "NumPy's global generator is not the usual one"
                variable = self.generators.setdefault(library, Variable())
                how = type(generator), function.__name__, arguments, keywords
                return self._draw_from(variable, *how)
        return None

    def _draw_from(
        self, generator: Variable, kind: type, name: str, arguments: Args, keywords: Kwargs
    ) -> Variable:
        self.draws = True
        if kind is random.Random:
            require_attributes(self.guards, kind, name, "randrange", "getrandbits")
        row = (PYTHON_DRAWS if kind is random.Random else DRAWS)[name]
        if name == "random" and not arguments and not keywords:  # It is often in a tight loop.
            with self.adding_to(self.prologue):
                method = self.helper(getattr, generator, name)
            return self.add(Step(Action.call, function=method))
        return self.step(row, name, [generator, *arguments], keywords)
