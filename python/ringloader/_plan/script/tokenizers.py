"""transformers' `BatchEncoding`, the ids of a tokenizer's special tokens, and its padding."""

import functools
import sys
from typing import Any

from ringloader._compat import tables as names
from ringloader._compat.fallbacks import Unproved
from ringloader._plan.guards import MISSING
from ringloader._plan.patch_detection import defined_in_place
from ringloader._plan.tracer.symbols import Value
from .rules import Rules
from .steps import Variable


def _class(name: str, module: str = "tokenization_utils_base") -> Any:
    return vars(sys.modules.get(f"transformers.{module}", sys)).get(name)


def unwrapped(tracer: Rules, value: Value) -> Value:
    if type(value) is not _class("BatchEncoding"):
        return value
    fields = tracer.guards.field(value, "data")
    tracer.encodings.add(id(fields))
    return tracer.labelled(fields, tracer.label_of(value))


def _is_tokenizer(value: object) -> bool:
    return _class("PreTrainedTokenizerBase") in type(value).__mro__


def attribute(tracer: Rules, owner: Value, name: str) -> Value:
    """MISSING if it is none of transformers'."""
    if id(owner) in tracer.encodings and not hasattr(dict, name):
        return tracer.subscript(owner, name)
    is_id = name.endswith("token_id") or name in ("padding_side", "model_max_length")
    if is_id and _is_tokenizer(owner) and type(owner).__module__.startswith("transformers."):
        return tracer.guards.result(functools.partial(getattr, owner, name))
    return MISSING


def is_padding_collator(value: object) -> bool:
    return type(value) is _class("DataCollatorWithPadding", "data.data_collator")


def pads_input_ids(tracer: Rules, value: Any) -> bool:
    tokenizer = is_padding_collator(value) and tracer.guards.field(value, "tokenizer")
    return _is_tokenizer(tokenizer) and tokenizer.model_input_names[0] == "input_ids"  # type: ignore[union-attr]


def _as_encoding(fields: Any) -> object:
    """The collator itself has made it, unless it is a dict."""
    if type(fields) is not dict:
        return fields
    for name in ("label", "label_ids"):
        if name in fields:
            fields["labels"] = fields[name]
            del fields[name]
    return _class("BatchEncoding")(fields)


def collated(tracer: Rules, collator: Any, samples: Value) -> Value:
    guards = tracer.guards
    read = functools.partial(guards.field, collator)
    tokenizer, padding, length = read("tokenizer"), read("padding"), read("max_length")
    cls, base = type(tokenizer), _class("PreTrainedTokenizerBase")
    methods = [(type(collator), "__call__"), *((base, name) for name in names.PADDERS)]
    is_plain = _is_tokenizer(tokenizer) and cls.__module__.startswith("transformers.")
    is_plain = is_plain and all(guards.inherited(cls, name)[0] is base for name in names.PADDERS)
    if not is_plain or not all(defined_in_place(c, n, guards.attribute(c, n)) for c, n in methods):
        raise Unproved("pads with a tokenizer that has code of its own for that")

    def settings() -> tuple[Any, ...]:
        inputs, side = tuple(tokenizer.model_input_names), tokenizer.padding_side
        return inputs, side, tokenizer.pad_token_id, tokenizer.pad_token_type_id

    inputs, side, pad_id, type_id = guards.result(settings)
    is_longest, multiple = padding is True or padding == "longest", read("pad_to_multiple_of")
    has_length = is_longest or (padding == "max_length" and type(length) is int)
    is_usual = type(pad_id) is int and pad_id >= 0 and side in ("left", "right")
    is_usual &= multiple is None or (type(multiple) is int and multiple > 0)
    if not (has_length and is_usual and read("return_tensors") == "pt"):
        raise Unproved("pads otherwise than to the longest sample or a given length, as tensors")
    fillers = {"token_type_ids": type_id, "special_tokens_mask": 1, inputs[0]: pad_id}
    fillers |= {"attention_mask": 0} if "attention_mask" in inputs else {}
    how = inputs[0], Variable(fillers), None if is_longest else length, multiple, side == "left"
    samples = tracer.variable(samples)
    return tracer.helper(
        _as_encoding, tracer.helper(collator, samples, native=("pad_fields", samples, *how))
    )
