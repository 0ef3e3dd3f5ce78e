"""Conversion between the API's dataclasses and protobuf messages, whose fields match by name."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import is_dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, cast, get_args, get_origin, get_type_hints

import numpy as np
from google.protobuf.message import Message

from protos.fewpick.v1 import fewpick_pb2 as pb
from sdk.api.responses import ClassifyResponse
from sdk.core import limits
from sdk.core.errors import InvalidInputError
from sdk.core.metadata import MetadataValue

_MessageFiller = Callable[[Any, Any], None]

_EMPTY = ()  # the default of a repeated field, which is skipped to save a call for each item
_VALUE_FIELDS = (bool, "flag"), (int, "integer"), (float, "number"), (str, "text")  # a bool is an int too


def encode_message(value: Any, message_type: type[Message]) -> bytes:
    """Serialise the dataclass `value` as a protobuf message of type `message_type`."""
    if isinstance(value, ClassifyResponse):
        return _encode_classification(value).SerializeToString()
    _fill_message(message := message_type(), value)
    return message.SerializeToString()


def decode_message[T](message: Any, dataclass_type: type[T]) -> T:
    """Convert the parsed protobuf `message` to an instance of `dataclass_type`."""
    if dataclass_type is ClassifyResponse:
        return cast(T, _decode_classification(message))
    readers = _build_field_readers(cast(type, dataclass_type), message.DESCRIPTOR)
    values = {
        name: read(getattr(message, name))
        for name, read, has_presence in readers
        if not has_presence or message.HasField(name)
    }
    return dataclass_type(**values)


def check_lengths(request: Message) -> None:
    """Raise if a repeated field of `request` exceeds the limit, before its entries are decoded."""
    for field, value in request.ListFields():
        if (
            isinstance(value, Sized)
            and not isinstance(value, str | bytes)
            and len(value) > limits.REQUEST_ITEMS
        ):
            raise InvalidInputError(
                f"{len(value):,} {field.name} in one request; the limit is {limits.REQUEST_ITEMS:,}"
            )


def _fill_message(message: Any, value: Any) -> None:
    for name, write in _build_field_writers(value.__class__):
        content = getattr(value, name)
        if content is not None and content is not _EMPTY and not (content is False and write is setattr):
            write(message, name, content)


def _fill_metadata_value(message: Any, value: MetadataValue) -> None:
    if value is not None:
        setattr(message, next(name for kind, name in _VALUE_FIELDS if isinstance(value, kind)), value)


def _read_metadata_value(message: Any) -> MetadataValue:
    return getattr(message, name) if (name := message.WhichOneof("kind")) else None


@cache
def _build_field_writers(dataclass_type: type) -> list[tuple[str, Callable[[Any, str, Any], None]]]:
    def write_repeated(fill: _MessageFiller, message: Any, name: str, values: Sequence[Any]) -> None:
        add = getattr(message, name).add
        for value in values:
            fill(add(), value)

    def write_map(fill: _MessageFiller, message: Any, name: str, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            fill(getattr(message, name)[key], value)

    def build_writer(hint: Any) -> Callable[[Any, str, Any], None]:
        if fill_field := _find_filler(hint):
            return lambda message, name, value: fill_field(getattr(message, name), value)
        if get_origin(hint) in (dict, Mapping):
            if fill := _find_filler(get_args(hint)[1]):
                return partial(write_map, fill)
            return lambda message, name, values: getattr(message, name).update(values)
        if get_origin(hint) in (list, Sequence):
            if fill := _find_filler(get_args(hint)[0]):
                return partial(write_repeated, fill)
            return lambda message, name, values: getattr(message, name).extend(values)
        if set(get_args(hint)) == {bytes, memoryview, NoneType}:
            return lambda message, name, buffer: setattr(message, name, bytes(buffer))
        return setattr

    return [(name, build_writer(hint)) for name, hint in get_type_hints(dataclass_type).items()]


@cache
def _build_field_readers(
    dataclass_type: type, descriptor: Any
) -> list[tuple[str, Callable[[Any], Any], bool]]:
    def build_reader(hint: Any) -> Callable[[Any], Any]:
        if hint == MetadataValue:
            return _read_metadata_value
        if nested_type := _find_dataclass(hint):
            return lambda message: decode_message(message, nested_type)
        if get_origin(hint) in (dict, Mapping):
            read = build_reader(get_args(hint)[1])
            # Sorted, since protobuf's maps have no order.
            return lambda values: {key: read(values[key]) for key in sorted(values)} if values else {}
        if get_origin(hint) in (list, Sequence):
            read = build_reader(get_args(hint)[0])
            return lambda values: list(map(read, values))
        return lambda value: value

    fields = descriptor.fields_by_name
    return [
        (name, build_reader(hint), fields[name].has_presence and hint != MetadataValue)
        for name, hint in get_type_hints(dataclass_type).items()
    ]


def _find_filler(hint: Any) -> _MessageFiller | None:
    """Return the function that writes a value of the type `hint` to a message, or None for a scalar."""
    if hint == MetadataValue:
        return _fill_metadata_value
    return _fill_message if _find_dataclass(hint) else None


def _find_dataclass(hint: Any) -> Any:
    """Return the dataclass that the type `hint` names, alone or in a union, or None."""
    return next(filter(is_dataclass, get_args(hint) if isinstance(hint, UnionType) else [hint]), None)


def _encode_classification(response: ClassifyResponse) -> pb.ClassifyResponse:
    message = pb.ClassifyResponse(
        classes=response.classes,
        estimated_accuracy=response.estimated_accuracy,
        prototypes=response.prototypes,
        multi_label=response.multi_label,
    )
    numeric_columns = (
        column.tolist() for column in (response.confidence, response.probabilities, response.novelty)
    )
    for image_id, label, confidence, probabilities, novelty in zip(
        response.ids, response.labels, *numeric_columns, strict=True
    ):
        message.predictions.add(
            id=image_id, label=label, confidence=confidence, probabilities=probabilities, novelty=novelty
        )
    if response.multi_label:
        for prediction, tags in zip(message.predictions, response.get_label_lists(), strict=True):
            prediction.labels.extend(tags)
    return message


def _decode_classification(message: pb.ClassifyResponse) -> ClassifyResponse:
    rows, classes = list(message.predictions), list(message.classes)
    return ClassifyResponse(
        [row.id for row in rows],
        [row.label for row in rows],
        np.array([row.confidence for row in rows], np.float32),
        np.array([row.novelty for row in rows], np.float32),
        np.array([row.probabilities for row in rows], np.float32).reshape(len(rows), len(classes)),
        classes,
        message.estimated_accuracy if message.HasField("estimated_accuracy") else None,
        list(message.prototypes),
        message.multi_label,
    )
