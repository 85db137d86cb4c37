"""The application's own records: reading them, and changing them in one batch with calls."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import httpx
from pydantic_core import from_json, to_json

from pbqueue.errors import PayloadError, RecordError, SettingsError
from pbqueue.model import options
from pbqueue.wire.calls import Call, Receipt, Refused
from pbqueue.wire.server import dump, segment
from pbqueue.wire.session import Encoded, Session
from pbqueue.wire.steps import Pause, Response, SingleFlight, Steps, caller

DOWNLOAD_TIMEOUT = 300
PAUSES = (0.2, 1, 3, 6)  # together, twice the window of PocketBase's default rate limit
LONGEST_PAUSE = 20


@dataclass(frozen=True, repr=False)
class File:
    """A value for a file field. In a list, it may stand beside the names of files to keep."""

    name: str
    content: bytes

    def __post_init__(self) -> None:
        options.name("A file's name", self.name)
        if not isinstance(self.content, bytes):
            raise options.invalid("A file's content", type(self.content), "bytes")

    def __repr__(self) -> str:
        return f"<File {self.name!r} of {len(self.content):,} bytes>"


class Write(NamedTuple):
    method: str
    url: str
    body: dict[str, Any]
    files: list[tuple[str, File]]


def _path(collection: str, record_id: str | None, escape: Callable[[str], str]) -> str:
    records = f"/api/collections/{escape(options.name('collection', collection))}/records"
    if record_id is None:
        return records
    return f"{records}/{escape(options.name('A record id', record_id))}"


def _unescaped(name: str) -> str:
    """PocketBase does not decode the URLs in a batch."""
    if "/" in name or "?" in name:
        raise options.invalid("A collection's name or a record's id", name, "free of / and ?")
    return name


class Writes:
    """Changes that wait to be sent together. Each is checked and copied as it is added."""

    def __init__(self, new_id: Callable[[str], str]) -> None:
        self._new_id = new_id
        self.items: list[Write] = []
        self.first_call: Call | None = None
        """The one whose receipt tells that they were saved, if they may be sent again."""

    def create(self, collection: str, data: dict[str, Any]) -> str:
        write = _write("POST", _path(collection, None, _unescaped), data)
        write.body["id"] = write.body.get("id") or self._new_id(collection)
        self.items.append(write)
        return str(write.body["id"])

    def updates(self, record_id: str) -> bool:
        return any(
            one.method == "PATCH" and one.url.endswith(f"/{record_id}") for one in self.items
        )

    def update(self, collection: str, record_id: str, data: dict[str, Any]) -> None:
        self.items.append(_write("PATCH", _path(collection, record_id or "", _unescaped), data))

    def delete(self, collection: str, record_id: str) -> None:
        self.items.append(_write("DELETE", _path(collection, record_id or "", _unescaped), {}))


def _write(method: str, url: str, data: dict[str, Any]) -> Write:
    if not isinstance(data, Mapping):
        raise options.invalid("A record's data", type(data), "a dict of fields")
    write = Write(method, url, {}, [])
    for field, value in data.items():
        options.name("A field's name", field)
        values = value if isinstance(value, list | tuple) else [value]
        if files := [one for one in values if isinstance(one, File)]:
            if kept_names := [one for one in values if not isinstance(one, File)]:
                write.body[field] = _as_json(field, kept_names)
            # In a batch, files replace whatever the body has under the same key.
            write.files.extend((f"{field}+" if kept_names else field, file) for file in files)
        else:
            write.body[field] = _as_json(field, value)
    return write


def _as_json(field: str, value: Any) -> Any:
    if isinstance(value, datetime):
        options.moment(field, value)
    if isinstance(value, bytes | bytearray):
        raise PayloadError(f"The field {field} holds bytes. Send a file as File(name, content).")
    try:
        return from_json(to_json(value), allow_inf_nan=False)
    except ValueError:
        raise PayloadError(
            f"The field {field} is not JSON. It may hold NaN, a cycle or an object of your own."
        ) from None


def as_write(call: Call) -> Write:
    return Write("POST", call.path, call.body, [])


def commit(session: Session, calls: list[Call], writes: list[Write]) -> Steps[list[Receipt]]:
    """Make the calls and the writes in one transaction. A repeat gets the first one's receipts."""
    everything = list(map(as_write, calls)) + writes
    response = yield from _send(session, _batch(everything))
    if response.status == 403:
        raise SettingsError(
            "Saving records together with a task needs PocketBase's batch API, which is off by "
            "default. Run `pbqueue import-schema --enable-batch`."
        )
    receipts = []
    answers = response.json() if response.status == 200 else [{}] * len(calls)
    for call, answer in zip(calls, answers, strict=False):
        receipt = call.receipt_in(answer.get("body", {}))
        if not (receipt := receipt or (yield from call.stored_receipt(session))):
            raise _failure(session, response, calls, everything)
        receipts.append(receipt)
    return receipts


def _send(session: Session, batch: Encoded | dict[str, Any]) -> Steps[Response]:
    """A batch that met a rate limit, or timed out on a busy server, may pass a moment later."""
    response = yield from session.send("POST", "/api/batch", batch)
    for pause in PAUSES:
        if not _timed_out(response):
            break
        yield Pause(pause)
        response = yield from session.send("POST", "/api/batch", batch)
    if _limited_at(response) is None:
        return response
    # A refused batch has used up requests too, so several that tried together would all fail.
    answers: list[Response] = []

    def in_turn() -> Steps[None]:
        answers.append((yield from _outwait_limit(session, batch, response)))

    while not answers:
        yield from session.local(_Turns).run(caller(), in_turn)
    return answers[0]


class _Turns(SingleFlight):
    def __init__(self, _: Session) -> None:
        super().__init__()


def _outwait_limit(
    session: Session, batch: Encoded | dict[str, Any], response: Response
) -> Steps[Response]:
    """A job waits on, unless its batch keeps being cut off in the middle: that one never fits."""
    places: list[int | None] = []
    for pause in itertools.chain((0, *PAUSES), itertools.repeat(LONGEST_PAUSE)):
        never_fits = places[-3:] == [_limited_at(response)] * 3 and (places[-1] or 0) > 1
        if pause == LONGEST_PAUSE and (never_fits or not session.waits_on()):
            break
        yield Pause(pause)
        response = yield from session.send("POST", "/api/batch", batch)
        if (place := _limited_at(response)) is None:
            break
        places += [place] * (pause == LONGEST_PAUSE)
    return response


def _limited_at(response: Response) -> int | None:
    """The place of the request that met a rate limit."""
    place, cause = _failed_item(response)
    return place if cause.get("status") == 429 else None


def _timed_out(response: Response) -> bool:
    complaint = response.complaint() if response.status == 400 else {}
    return complaint.get("message") == "Batch transaction failed." and not complaint.get("data")


def _failure(
    session: Session, response: Response, calls: list[Call], everything: list[Write]
) -> Exception:
    place, cause = _failed_item(response)
    if response.status == 200:
        return calls[0].failure(session, response)
    if place is None:
        return RecordError(
            f"PocketBase refused a batch of {len(everything)} requests, and saved none of it: "
            f"{response.explain()} Make fewer changes at once, or raise the batch API's limits "
            "on requests and time in its settings."
        )
    if cause.get("status") == 429:
        return RecordError(
            f"PocketBase's rate limits cut off a batch after {place} of its {len(everything)} "
            "requests, so nothing was saved. Make fewer changes at once, or raise the limits."
        )
    if place < len(calls):
        return Refused(f"PocketBase refused the batch, and saved none of it: {dump(cause)}")
    failed = everything[place]
    return RecordError(f"{failed.method} {failed.url} failed, so nothing was saved: {dump(cause)}")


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
    complaint = response.complaint() if response.status == 400 else {}
    for place, item in complaint.get("data", {}).get("requests", {}).items():
        if place.isdecimal():
            return int(place), item.get("response", item)
    return None, {}


def read(session: Session, collection: str, record_id: str) -> Steps[dict[str, Any]]:
    response = yield from session.send("GET", _path(collection, record_id, segment))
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
