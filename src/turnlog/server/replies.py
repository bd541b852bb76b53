"""Replies, and the status and stable code of each error."""

import json
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from turnlog import errors
from turnlog.format.lines import json_line

ERRORS: dict[type[Exception], tuple[int, str]] = {
    errors.InvalidItemError: (422, "invalid_item"),
    errors.SubjectError: (403, "wrong_subject"),
    errors.ConflictError: (409, "conflict"),
    errors.NoTenantError: (404, "no_tenant"),
    errors.ErasedError: (410, "erased"),
    errors.TamperError: (500, "tampered"),
    errors.WrongKeyError: (500, "wrong_key"),
    errors.TurnlogError: (503, "unavailable"),
    RequestValidationError: (422, "invalid_request"),
    ValueError: (422, "invalid_request"),
}
CODES = {
    400: "invalid_request",
    401: "unauthorized",
    403: "read_only",
    404: "not_found",
    405: "method_not_allowed",
    413: "too_large",
    421: "unknown_host",
}
_LONGEST_PLACE = 200  # An unknown field's name can be as long as the body.


class FeedOnlyError(HTTPException):
    code = "feed_only"


class WrongTenantError(HTTPException):
    code = "wrong_tenant"


def reply(value: Any, status: int = 200, headers: Any = None) -> Response:
    """Items go out as they are stored: a model class would refuse or alter some."""
    body = json_line(value)
    if b"NaN" in body or b"Infinity" in body:  # JSON has neither, and JavaScript writes null.
        body = json_line(json.loads(body, parse_constant=lambda name: None))
    return Response(body, status, headers, "application/json")


def error_reply(error: Exception, **more: Any) -> Response:
    status, body = error_body(error)
    return reply(body | more, status, getattr(error, "headers", None))


def error_body(error: Exception) -> tuple[int, dict[str, str]]:
    """Also its status."""
    if isinstance(error, HTTPException):
        code = getattr(error, "code", CODES.get(error.status_code, "invalid_request"))
        return error.status_code, {"code": code, "message": error.detail}
    status, code = next(found for kind, found in ERRORS.items() if isinstance(error, kind))
    if isinstance(error, RequestValidationError):  # Its own text would quote the whole input.
        first = error.errors()[0]
        message = f"{'.'.join(map(str, first['loc']))[:_LONGEST_PLACE]}: {first['msg']}."
    else:
        message = str(error)
    return status, {"code": code, "message": message}
