"""A call: a record create whose trigger does some work and writes a reply into the record."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pbqueue.errors import SchemaError, ServerError
from pbqueue.wire.ids import new_id
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Response, Steps

LARGEST_ECHO = 10_000


class Receipt(NamedTuple):
    version: int
    reply: str


class Refused(ServerError):
    """The call was rolled back whole."""


class Call:
    """Its id makes it take effect once, however often it is sent."""

    def __init__(self, collection: str, fields: dict[str, Any], *, replies: bool = True) -> None:
        """Unless it `replies`, a call has worked if its create has, and its `verb` was a field."""
        self.collection = collection
        self.fields = fields
        self.id = new_id()
        self.sent = False
        self._replies = replies
        self._records = f"/api/collections/{collection}/records"
        # The record's relation to itself makes PocketBase read it again after the trigger.
        self._again = f"{collection}_via_me"

    @property
    def path(self) -> str:
        """The response echoes the request, and leaving that out costs more than a small echo."""
        size = sum(len(value) for value in self.fields.values() if isinstance(value, str))
        if not self._replies:
            return self._records + ("?fields=verb,engine" if size > LARGEST_ECHO else "")
        trim = "&fields=expand" if size > LARGEST_ECHO else ""
        return f"{self._records}?expand={self._again}{trim}"

    @property
    def body(self) -> dict[str, Any]:
        return {"id": self.id, **self.fields}

    def receipt_in(self, record: dict[str, Any]) -> Receipt | None:
        if not self._replies:
            return Receipt(record["engine"], "") if record.get("verb") else None
        return _receipt((record.get("expand") or {}).get(self._again, {}))

    def make(self, session: Session, on_sent: Callable[[], object] | None = None) -> Steps[Receipt]:
        repeat, self.sent = self.sent, True
        response = yield from session.send("POST", self.path, self.body, on_sent=on_sent)
        if response.status == 200 and (receipt := self.receipt_in(response.json())):
            return receipt
        record = yield from self._stored(session)
        if response.status == 200 and not record:
            raise ServerError(
                f"A reply in {self.collection} was deleted before it was read, "
                "or this login may not view it."
            )
        if not (receipt := _receipt(record)):
            raise self.failure(session, response)
        if response.status == 200 or repeat or response.repeated:
            return receipt
        self.id, self.sent = new_id(), False  # the id, and the receipt, are some other call's
        return (yield from self.make(session))

    def stored_receipt(self, session: Session) -> Steps[Receipt | None]:
        return _receipt((yield from self._stored(session)))

    def _stored(self, session: Session) -> Steps[dict[str, Any]]:
        response = yield from session.send("GET", f"{self._records}/{self.id}")
        return dict(response.json()) if response.status == 200 else {}

    def failure(self, session: Session, response: Response) -> Exception:
        if response.status in (200, 404) or _not_unique(response) - {"id"}:
            missing = "collections" if response.status == 404 else "triggers"
            return SchemaError(
                f"The queue's {missing} are missing at {session.settings.url}. "
                "Run `pbqueue import-schema`."
            )
        return Refused(
            f"PocketBase refused a write to {self.collection}: {response.explain()} "
            "Its log has the cause, such as a disk that is nearly full, and `pbqueue doctor` "
            "checks for the usual ones."
        )


def _receipt(record: dict[str, Any]) -> Receipt | None:
    return Receipt(record["engine"], record["reply"]) if record.get("me") else None


def _not_unique(response: Response) -> set[str]:
    problems = response.complaint().get("data", {}) if response.status == 400 else {}
    return {name for name, why in problems.items() if why.get("code") == "validation_not_unique"}
