"""Finds other libraries' private names in the package's source."""

import ast
import functools
import inspect
import re
from pathlib import Path

from torch.utils.data import dataloader

import ringloader

PACKAGE = Path(ringloader.__file__).parent
_PUBLIC = {"_", "_asdict", "_exit", "_fields", "_getframe", "_replace"}  # Documented by Python.
_OURS = {"_ringloader", "_BORROW", "_IF_", "_NONE", "_NOT_NONE", "_TRUE", "_FALSE"}  # And opcodes.
_PRIVATE = re.compile(r"(?<![\w*])_(?!_)\w*")
_NAMES = re.compile(r"[\w.: ]+")


def _defined(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif _is_on_self(node) and isinstance(node.ctx, ast.Store):
            yield node.attr
        elif isinstance(node, ast.keyword):
            yield node.arg


def _is_on_self(node):
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self"


def _mentioned(tree):
    """As an attribute, in an import, or in a string that holds only names."""
    for node in ast.walk(tree):
        text = ""
        if isinstance(node, ast.Attribute):
            text = node.attr
        elif isinstance(node, ast.Import | ast.ImportFrom):
            text = ast.unparse(node)
        elif isinstance(node, ast.Constant) and _NAMES.fullmatch(str(node.value)):
            text = str(node.value)
        if not re.match(r"(from )?ringloader\b", text):
            yield from _PRIVATE.findall(text)


@functools.cache
def _trees(in_compat):
    files = (file for file in PACKAGE.rglob("*.py") if (file.parent.name == "_compat") == in_compat)
    return [ast.parse(file.read_text()) for file in files]


def foreign_names(*sources):
    """Those that the package outside `_compat`, and these sources, use but do not define."""
    trees = [*_trees(in_compat=False), *map(ast.parse, sources)]
    ours = {name for tree in trees for name in _defined(tree)} | _PUBLIC | _OURS
    return {name for tree in trees for name in _mentioned(tree)} - ours


def names_in_compat():
    trees = _trees(in_compat=True)
    stores = (n for tree in trees for n in ast.walk(tree) if _is_on_self(n))
    stocks = set(_PRIVATE.findall(inspect.getsource(dataloader))) | {"_target"}
    ours = {node.attr for node in stores if isinstance(node.ctx, ast.Store)} - stocks | _PUBLIC
    methods = (n for tree in trees for c in tree.body if type(c) is ast.ClassDef for n in c.body)
    overridden = {n.name for n in methods if type(n) is ast.FunctionDef and _PRIVATE.match(n.name)}
    return sorted(({name for tree in trees for name in _mentioned(tree)} | overridden) - ours)


def looked_up():
    """The arguments of `private()`."""
    sources = (file.read_text() for file in PACKAGE.glob("_compat/*.py"))
    return sorted({path for text in sources for path in re.findall(r'private\("(.*)"\)', text)})
