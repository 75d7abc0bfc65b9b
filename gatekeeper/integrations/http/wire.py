"""Parses and validates JSON request bodies, and builds JSON and error responses."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive

from gatekeeper.approvers import format_name
from gatekeeper.state.payloads import MAX_RESULT_BYTES, replace_surrogates

ModelT = TypeVar("ModelT", bound=BaseModel)

# The largest result, with room for its escapes.
MAX_BODY_BYTES = 2 * MAX_RESULT_BYTES
_MAX_REPORTED_ERRORS = 5
# The fields that lie between the top of a body and a call's `args`.
_ARGUMENT_CONTAINER_FIELDS = ("candidates", "evaluations", "resource", "properties")


class HttpError(Exception):
    """An error to return to the client with the HTTP `status`."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        self.status, self.message, self.headers = status, message, headers

    def to_json(self) -> dict[str, Any]:
        return {"error": {"status": self.status, "message": replace_surrogates(self.message)}}

    def to_response(self) -> Response:
        response = JsonResponse(self.to_json(), self.status)
        response.headers.update(self.headers or {})
        return response


class JsonResponse(Response):
    """A response with `content` as JSON. It builds its headers directly, which is faster than `Response` does."""

    background = None

    def __init__(self, content: Any, status: int = 200) -> None:
        self.status_code, self.body = status, orjson.dumps(content)
        self.raw_headers = [(b"content-length", b"%d" % len(self.body)), (b"content-type", b"application/json")]


async def read_body(receive: Receive, headers: Mapping[bytes, bytes]) -> bytearray:
    """Return the request body from `receive`. Raise HttpError if it is oversized or not declared as JSON."""
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise HttpError(415, "send JSON, with the header Content-Type: application/json")
    _check_size(int(headers.get(b"content-length", 0)))
    body, has_more = bytearray(), True
    while has_more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        has_more = message.get("more_body", False)
        _check_size(len(body))
    return body


def parse_body(body: bytearray) -> Any:
    """Return the JSON value in `body`, or raise a 400."""
    try:
        return _parse_json(body.decode())
    except RecursionError:
        raise HttpError(400, "the body is nested too deeply") from None
    except _DuplicateKeyError:
        raise HttpError(400, "a key appears twice in the body") from None
    except ValueError as error:
        raise HttpError(400, f"the body is not JSON in UTF-8: {error}") from None


def validate_fields(model: type[ModelT], fields: Any) -> ModelT:
    """Return `fields` as an instance of `model`. Raise a 400 that names the invalid fields."""
    if type(fields) is not dict:
        raise HttpError(400, "the body must be a JSON object")
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        details = error.errors(include_input=False)[:_MAX_REPORTED_ERRORS]
        raise HttpError(
            400, "; ".join(_format_field_path(detail["loc"]) + detail["msg"] for detail in details)
        ) from None


def _format_field_path(path: tuple[int | str, ...]) -> str:
    """Return the pydantic error location `path` as a message prefix, such as `candidates.0.tool: `."""
    return ".".join(format_name(p[:80]) if isinstance(p, str) else str(p) for p in path) + ": " if path else ""


def _check_size(size: int) -> None:
    """Raise a 413 if the body size `size` exceeds MAX_BODY_BYTES."""
    if size > MAX_BODY_BYTES:
        raise HttpError(413, f"the body is larger than the limit of {MAX_BODY_BYTES >> 20} MiB")


class _DuplicateKeyError(Exception):
    pass


class _ObjectWithDuplicates(dict[str, Any]):
    """An object with a repeated key, which `json.dumps` writes out with the repeat."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self._pairs = pairs

    def items(self) -> Any:
        return self._pairs


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _DuplicateKeyError
    return mapping


def _preserve_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the JSON object with `pairs` as a dict that keeps any repeated keys when serialized."""
    mapping = dict(pairs)
    return _ObjectWithDuplicates(pairs) if len(mapping) < len(pairs) else mapping


_decode_strictly = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys).decode


def _parse_json(text: str) -> Any:
    """Parse `text`, rejecting duplicate keys outside a call's `args`.

    Duplicates in `args` come from the model, so `args` is passed to the gate as text, to be denied and traced.
    """
    try:
        return _decode_strictly(text)
    except _DuplicateKeyError:
        body = json.loads(text, object_pairs_hook=_preserve_duplicate_keys)
        _serialize_arguments(body)
        return _decode_strictly(json.dumps(body))


def _serialize_arguments(node: Any) -> None:
    """Replace each call's `args` under `node` with its JSON text, in place."""
    if type(node) is list:
        for item in node:
            _serialize_arguments(item)
    elif type(node) is dict:
        if isinstance(node.get("args"), dict | list):
            node["args"] = json.dumps(node["args"])
        for name in _ARGUMENT_CONTAINER_FIELDS:
            _serialize_arguments(node.get(name))
