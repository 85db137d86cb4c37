"""JSON in and out: the bodies of requests, the answers, and errors as answers."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pbqueue.admin.names import UnknownName
from pbqueue.errors import InvalidOption, PBQueueError, SchemaError, ServerUnavailable, TaskNotFound

Model = TypeVar("Model", bound=BaseModel)

MAX_BODY = 16_384
_TROUBLES: tuple[tuple[type[PBQueueError], int, str], ...] = (
    (UnknownName, 404, "missing"),
    (InvalidOption, 400, "refused"),
    (TaskNotFound, 404, "missing"),
    (SchemaError, 503, "schema"),
    (ServerUnavailable, 503, "unreachable"),
)


async def body(request: Request, model: type[Model]) -> Model:
    """No form on another site can send JSON, so insisting on it is one more guard."""
    if request.headers.get("content-type", "").partition(";")[0] != "application/json":
        raise HTTPException(415, "Send the body as application/json.")
    content = b""
    async for chunk in request.stream():
        if len(content := content + chunk) > MAX_BODY:
            raise HTTPException(413, f"The body may take at most {MAX_BODY:,} bytes.")
    return model.model_validate_json(content)


def answer(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), status, headers, "application/json")


async def answer_error(request: Request, error: Exception) -> Response:
    """`kind` tells the page which state to show."""
    if isinstance(error, HTTPException):
        kind = "login" if error.status_code == 401 else "refused"
        return answer({"kind": kind, "error": error.detail}, error.status_code, error.headers)
    if isinstance(error, ValidationError):
        problem = error.errors()[0]  # str(error) would quote the input, which may be a password
        error = InvalidOption(f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}.")
    known = ((status, kind) for cls, status, kind in _TROUBLES if isinstance(error, cls))
    status, kind = next(known, (502, "refused"))
    return answer({"kind": kind, "error": str(error)}, status)


ERROR_HANDLERS = dict.fromkeys((HTTPException, ValidationError, PBQueueError), answer_error)
