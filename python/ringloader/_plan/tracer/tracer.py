"""Follows the attributes and calls that the interpreter meets, by the rule for each."""

import functools
import operator
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType

import torch

from ringloader._compat.fallbacks import NotNative, Unproved
from ringloader._compat.torch_settings import CALL
from ringloader._plan.guards import MISSING, name_of
from ringloader._plan.patch_detection import is_library_module, require_methods, require_no_hooks
from ringloader._plan.program.arrays import ArrayRow, require_ordinary
from ringloader._plan.program.images import ImageNode
from ringloader._plan.program.nodes import Node
from ringloader._plan.program.numeric import rearranged
from ringloader._plan.program.values import ARRAYS
from . import datasets, library, symbols
from .interpreter import Frame
from .pandas import as_table_part, attribute_of_part
from .symbols import CONTAINERS, Bound, Method, TablePart, Value, library_name
from .tracing import Args, Kwargs, Tracing

_JOINT_TRANSFORM = ("torchvision.datasets.vision", "StandardTransform")
IMAGE_LIBRARIES = ("PIL.", "torchvision.", "ringloader._storage.opener.")


class Tracer(Tracing):
    def sample_of(self, dataset: object, index: Value) -> Value:
        return self._nested(lambda: datasets.fetch(self, dataset, index, batched=False))

    def attribute(self, owner: Value, name: str) -> Value:
        kind = type(owner)
        if kind is TablePart:
            return attribute_of_part(self, owner, name)
        if name == "shape" and kind in ARRAYS:
            require_ordinary(self.guards, owner, self.label_of(owner))
            return owner.shape
        if name == "shape" and kind is ArrayRow and type(owner.example) in ARRAYS:
            if owner.window is not None:
                raise Unproved("reads the shape of a window, which is shorter at the end")
            owner.fix_type()
            return owner.example.shape
        if name == "T" and issubclass(kind, Node):
            return self.apply(operator.attrgetter("T"), owner, refine=rearranged)
        if kind is ModuleType:
            return as_table_part(self.of_module(owner, name))
        if kind is symbols.Super or symbols.is_class(owner):
            return as_table_part(self.of_class(owner, name))
        if self.is_object(owner):
            member = self.guards.inherited(self.guards.type_of(owner), name)[1]
            if type(member) is property and type(member.fget) is FunctionType:
                self.guards.own(owner, name)  # It refuses a `__getattribute__`.
                return self.call(member.fget, [owner], {})
            return as_table_part(self.of_instance(owner, name))
        if kind in (Method, Bound) or not _has_method(owner, name):
            raise Unproved(f"reads the attribute {name}")
        return Method(owner, name)

    def call(self, function: Value, arguments: Args, keywords: Kwargs) -> Value:
        return self._nested(lambda: self._call(function, arguments, keywords))

    def frame(self, function: FunctionType | symbols.Inner, label: str) -> Frame:
        return Frame(self, function, label)

    def _call(self, function: Value, arguments: Args, keywords: Kwargs) -> Value:
        kind, name = type(function), library_name(function)
        if kind is Bound:
            given, method = [*function.first, *arguments], function.function.__name__
            if function.holder in datasets.OWN and method == "__getitem__":
                if len(given) != 2 or keywords:
                    raise Unproved("calls __getitem__ wrongly")
                return datasets.read_own(self, function.holder, given[0], given[1], False)
            if function.holder.__module__ == "torchvision.datasets.coco" and not keywords:
                from . import coco

                if (result := coco.call(self, function.holder, method, given)) is not MISSING:
                    return result
        if kind is Method and not isinstance(function.owner, ImageNode):
            return library.call_method(self, function.owner, function.name, arguments, keywords)
        if name in library.RULES:
            return library.call_function(self, function, arguments, keywords)

        has_image = any(isinstance(value, ImageNode) for value in arguments)
        module = name or f"{kind.__module__}."
        if (kind.__module__, kind.__name__) == _JOINT_TRANSFORM:
            return self.call(self.special_method(function, "__call__"), arguments, keywords)
        is_visions = kind in (Method, torch.nn.Sequential) or module.startswith(IMAGE_LIBRARIES)
        if is_visions or (has_image and _is_librarys_transform(function)):
            return _vision().call(self, function, arguments, keywords)
        return self._follow_call(function, arguments, keywords)

    def _follow_call(self, function: Value, arguments: Args, keywords: Kwargs) -> Value:
        """Of code that the tracer has no rule for."""
        kind = type(function)
        if kind is Bound:
            label = f"{function.holder.__name__}.{function.function.__name__}"
            return self.frame(function.function, label).run([*function.first, *arguments], keywords)
        if kind is symbols.Inner:
            return self.frame(function, function.code.co_name).run(arguments, keywords)
        if kind is functools.partial:
            stored = {key: self.guards.entry(function.keywords, key) for key in function.keywords}
            self.guards.contents(function.keywords)
            return self.call(function.func, [*function.args, *arguments], stored | keywords)
        if kind is MethodType and type(function.__func__) is FunctionType:
            return self.call(function.__func__, [function.__self__, *arguments], keywords)
        is_builtin = kind in (BuiltinFunctionType, MethodWrapperType)
        if is_builtin and type(function.__self__) in CONTAINERS:
            return self.call(Method(function.__self__, function.__name__), arguments, keywords)
        return self._call_users_code(function, arguments, keywords)

    def _call_users_code(self, function: Value, arguments: Args, named: Kwargs) -> Value:
        kind, label = type(function), self.label_of(function, name_of(function))
        is_function = kind is FunctionType
        module = function.__globals__.get("__name__", "") if is_function else kind.__module__
        if is_library_module(str(module)) or not (is_function or self.is_object(function)):
            raise Unproved(f"calls {label}")
        if not is_function:
            method = self._called_method(function)
            if is_library_module(method.holder.__module__):
                raise Unproved(f"calls {label}, a {name_of(function)}")
            return self.call(method, arguments, named)
        if "__wrapped__" in vars(function):
            raise Unproved(f"calls {function.__name__}, which is decorated")
        return self.frame(function, label).run(arguments, named)

    def _called_method(self, instance: Value) -> Bound:
        holder, _ = self.guards.inherited(self.guards.type_of(instance), "__call__")
        if holder is not torch.nn.Module:
            return self.special_method(instance, "__call__")
        require_methods(self.guards, instance, "__call__", CALL)
        require_no_hooks(self.guards, instance)
        if type(forward := self.of_instance(instance, "forward")) is not Bound:
            raise Unproved(f"calls a {name_of(instance)} whose forward is no method")
        return forward


def _is_librarys_transform(function: object) -> bool:
    """Or one of a subclass, which only the library's code could explain."""
    return any(base.__module__.startswith("torchvision.") for base in type(function).__mro__)


def _has_method(owner: object, name: str) -> bool:
    """Other attributes must not be mistaken for one, as in `if x.requires_grad:`."""
    if isinstance(owner, ImageNode | symbols.Zeros):
        return name in ("convert", "scatter_")
    example = owner.example if isinstance(owner, Node) else owner
    return callable(getattr(type(example), name, None))


def _vision() -> Value:
    try:
        from . import images
    except ImportError as error:
        raise NotNative(f"images are native only with torchvision: {error}") from None
    return images
