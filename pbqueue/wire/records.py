"""The application's own records: reading them, and changing them in one batch with calls."""

import json
from datetime import datetime
from typing import Any, NamedTuple

import httpx
from pydantic_core import to_json

from pbqueue import options
from pbqueue.errors import PayloadError, RecordError, SettingsError
from pbqueue.wire.calls import Call, Receipt, Refused
from pbqueue.wire.ids import new_id
from pbqueue.wire.session import Encoded, Session, dump, segment
from pbqueue.wire.steps import Pause, Response, Steps

DOWNLOAD_TIMEOUT = 300


class File(NamedTuple):
    """A value for a file field."""

    name: str
    content: bytes


class Write(NamedTuple):
    method: str
    url: str
    body: dict[str, Any]
    files: list[tuple[str, File]]


def record_path(collection: str, record_id: str | None = None) -> str:
    records = f"/api/collections/{segment(options.name('collection', collection))}/records"
    if record_id is None:
        return records
    return f"{records}/{segment(options.name('A record id', record_id))}"


class Writes:
    """Changes that wait to be sent together."""

    def __init__(self) -> None:
        self.items: list[Write] = []

    def create(self, collection: str, data: dict[str, Any]) -> str:
        data = {"id": new_id(), **data}
        self._add("POST", record_path(collection), data)
        return str(data["id"])

    def update(self, collection: str, record_id: str, data: dict[str, Any]) -> None:
        self._add("PATCH", record_path(collection, record_id), data)

    def delete(self, collection: str, record_id: str) -> None:
        self._add("DELETE", record_path(collection, record_id), {})

    def _add(self, method: str, url: str, data: dict[str, Any]) -> None:
        body, files = {}, []
        for field, value in data.items():
            values = value if isinstance(value, list) else [value]
            if values and all(isinstance(one, File) for one in values):
                files += [(field, file) for file in values]
                continue
            if isinstance(value, datetime):
                options.moment(field, value)
            try:
                body[field] = json.loads(to_json(value), parse_constant=_refuse)
            except ValueError as error:
                raise PayloadError(
                    f"The field {field} is not JSON: {error}. Send files as File(name, content)."
                ) from None
        self.items.append(Write(method, url, body, files))


def _refuse(constant: str) -> None:
    raise ValueError(f"it holds {constant}")


def commit(session: Session, calls: list[Call], writes: list[Write]) -> Steps[list[Receipt]]:
    """Make the calls and the writes in one transaction. A repeat gets the first one's receipts."""
    everything = [Write("POST", call.path, call.body, []) for call in calls] + writes
    while True:
        response = yield from session.send("POST", "/api/batch", _batch(everything))
        place, cause = _failed_item(response)
        if cause.get("status") != 429:
            break
        yield Pause(1)
    if response.status == 403:
        raise SettingsError(
            "Saving records together with a task needs PocketBase's batch API, which is off by "
            "default. Run `pbqueue import-schema --enable-batch`."
        )
    receipts = []
    answers = response.json() if response.status == 200 else [{}] * len(calls)
    for call, answer in zip(calls, answers, strict=False):
        receipt = call.receipt_in(answer.get("body", {}))
        if receipt := receipt or (yield from call.stored_receipt(session)):
            receipts.append(receipt)
    if len(receipts) == len(calls):
        return receipts
    if response.status == 200:
        raise calls[0].failure(session, response)
    if place is None:
        raise RecordError(f"PocketBase refused the batch: {response.explain()}")
    if place < len(calls):
        raise Refused(f"PocketBase refused the batch, and saved none of it: {dump(cause)}")
    failed = everything[place]
    raise RecordError(f"{failed.method} {failed.url} failed, so nothing was saved: {dump(cause)}")


def _batch(writes: list[Write]) -> Encoded | dict[str, Any]:
    body = {"requests": [{"method": w.method, "url": w.url, "body": w.body} for w in writes]}
    files = [
        (f"requests.{place}.{field}", (file.name, file.content))
        for place, write in enumerate(writes)
        for field, file in write.files
    ]
    if not files:
        return body
    form = httpx.Request("POST", "/", data={"@jsonPayload": dump(body)}, files=files)
    return Encoded(form.read(), form.headers["Content-Type"])


def _failed_item(response: Response) -> tuple[int | None, dict[str, Any]]:
    for place, item in response.complaint().get("data", {}).get("requests", {}).items():
        if place.isdecimal():
            return int(place), item.get("response", item)
    return None, {}


def read(session: Session, collection: str, record_id: str) -> Steps[dict[str, Any]]:
    response = yield from session.send("GET", record_path(collection, record_id))
    if response.status != 200:
        raise RecordError(
            f"Cannot read record {record_id} of {collection}: {response.explain()} "
            "It was deleted, or this login may not see it."
        )
    return dict(response.json())


def download(session: Session, record: dict[str, Any], name: str) -> Steps[bytes]:
    """The short-lived token opens protected files too."""
    token = (yield from session.fetch("POST", "/api/files/token"))["token"]
    path = "/".join(map(segment, (record["collectionId"], record["id"], name)))
    url = f"/api/files/{path}?token={token}"
    response = yield from session.send("GET", url, timeout=DOWNLOAD_TIMEOUT)
    if response.status != 200:
        raise RecordError(f"Cannot download {name}: {response.explain()}")
    return response.body
