"""The table of RPC methods, and the mapping between exception types and gRPC status codes."""

import re
from typing import Any, NamedTuple, get_type_hints

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from protos.fewpick.v1 import fewpick_pb2
from sdk.api import Api
from sdk.core import errors, limits

SERVICE_DESCRIPTOR = fewpick_pb2.DESCRIPTOR.services_by_name["Fewpick"]
MESSAGE_OPTIONS = [
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.max_send_message_length", limits.MESSAGE_BYTES),
]


class RpcMethod(NamedTuple):
    """An RPC of the `.proto`, with the `Api` method and the types that implement it."""

    path: str
    streaming_mode: str  # gRPC's name for the streaming mode, such as "unary_stream"
    api_method_name: str
    request_type: type[Any]
    request_message_type: type[Message]
    response_message_type: type[Message]


def _describe_method(descriptor: MethodDescriptor) -> RpcMethod:
    method_name = re.sub(r"(?<=.)([A-Z])", r"_\1", descriptor.name).lower()
    return RpcMethod(
        f"/{SERVICE_DESCRIPTOR.full_name}/{descriptor.name}",
        "_".join(
            "stream" if is_stream else "unary"
            for is_stream in (descriptor.client_streaming, descriptor.server_streaming)
        ),
        method_name,
        get_type_hints(getattr(Api, method_name))["request"],
        GetMessageClass(descriptor.input_type),
        GetMessageClass(descriptor.output_type),
    )


RPC_METHODS = {descriptor.name: _describe_method(descriptor) for descriptor in SERVICE_DESCRIPTOR.methods}

_STATUS_BY_ERROR_TYPE: dict[type[errors.FewpickError], grpc.StatusCode] = {
    errors.InvalidInputError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.PreconditionError: grpc.StatusCode.FAILED_PRECONDITION,
    errors.ConflictError: grpc.StatusCode.ALREADY_EXISTS,
    errors.UnauthenticatedError: grpc.StatusCode.UNAUTHENTICATED,
    errors.OverloadedError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: grpc.StatusCode.UNAVAILABLE,
    errors.DeadlineError: grpc.StatusCode.DEADLINE_EXCEEDED,
}


def get_status_code(error: Exception) -> grpc.StatusCode:
    """Return the status code for the type of `error`, or INTERNAL if it has none."""
    return next(
        (code for error_type, code in _STATUS_BY_ERROR_TYPE.items() if isinstance(error, error_type)),
        grpc.StatusCode.INTERNAL,
    )


def create_error(code: grpc.StatusCode, details: str) -> errors.FewpickError:
    """Return the exception for the status `code`, with `details` as its message."""
    return next(
        (error_type for error_type, status in _STATUS_BY_ERROR_TYPE.items() if status == code),
        errors.FewpickError,
    )(details)
