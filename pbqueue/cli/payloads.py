"""Payloads from JSON text, JSON Lines or one JSON array. Each keeps its exact text."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pbqueue.errors import PayloadError
from pbqueue.model.codec import MAX_BYTES, MAX_DEPTH, codec_for

_BLANK = " \t\r\n"
_BLANKS = re.compile(f"[{_BLANK}]*")
_NOT_UTF8 = re.compile(r"[\x00\ud800-\udfff]")  # undecodable bytes arrive as surrogates


def _finite(number: str) -> None:
    if not math.isfinite(float(number)):
        raise PayloadError(f"It holds {number[:30]}, which JSON lacks. Use null or a string.")


def _distinct(pairs: list[tuple[str, Any]]) -> None:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise PayloadError(f"It has the key {key[:50]!r} twice. Keep one.")
        seen.add(key)


# This builds no values. It finds where one ends, and refuses what Python would let pass.
_scanner = json.JSONDecoder(
    parse_int=len, parse_float=_finite, parse_constant=_finite, object_pairs_hook=_distinct
)
_reader = codec_for(Any)


def checked(text: str, what: str = "task") -> str:
    """The text of one task, without the blanks around it."""
    try:
        return _whole(text)
    except (ValueError, RecursionError) as error:
        raise PayloadError(f"The {what} is refused. {_fault(error, text)}") from None


def in_file(lines: Iterable[str], *, always_lines: bool = False) -> Iterator[str]:
    """JSON Lines are read as they come. A file that is one array is held in memory."""
    numbered = enumerate(lines, 1)
    filled = ((number, line) for number, line in numbered if line.strip(_BLANK))
    head = list(itertools.islice(filled, 1))
    if head and head[0][1].lstrip(_BLANK).startswith("[") and not always_lines:
        number, first = head[0]
        if not _is_one_value(first):
            return _in_array(first + "".join(line for _, line in numbered), number)
        head += itertools.islice(filled, 1)
        if len(head) == 1:
            return _in_array(first, number)
    return _in_lines(itertools.chain(head, filled))


def _in_lines(lines: Iterable[tuple[int, str]]) -> Iterator[str]:
    for number, line in lines:
        try:
            yield _whole(line.rstrip(_BLANK))
        except (ValueError, RecursionError) as error:
            unclosed = line.strip(_BLANK).endswith(("{", "[", ","))
            hint = " Give one whole task a line, or one array of tasks." if unclosed else ""
            raise PayloadError(f"Line {number}: {_fault(error, line)}{hint}") from None


def _in_array(text: str, line: int) -> Iterator[str]:
    start, place = 0, _skip(text, text.index("[") + 1)
    more = not text.startswith("]", place)
    try:
        while more:
            start = place
            _, end = _scanner.raw_decode(text, start)
            place = _skip(text, end)
            if not text.startswith((",", "]"), place):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, place)
            yield _storable(text[start:end])
            if more := text[place] == ",":
                place = _skip(text, place + 1)
        if (place := _skip(text, place + 1)) < len(text):
            raise json.JSONDecodeError("Extra data after the array", text, place)
    except (ValueError, RecursionError) as error:
        line += text.count("\n", 0, getattr(error, "pos", start))
        raise PayloadError(f"Line {line}: {_fault(error)}") from None


def _is_one_value(line: str) -> bool:
    try:
        json.loads(line, parse_int=len)
    except (ValueError, RecursionError):
        return False
    return True


def _skip(text: str, place: int) -> int:
    return blanks.end() if (blanks := _BLANKS.match(text, place)) else place


def _whole(text: str) -> str:
    _scanner.decode(text)
    return _storable(text.strip(_BLANK))


def _storable(text: str) -> str:
    if (size := len(text.encode())) > MAX_BYTES:
        raise PayloadError(f"It takes {size:,} bytes, and the limit is {MAX_BYTES:,}.")
    _reader.decode(text)  # what a worker would refuse is refused now
    return text


def _fault(error: Exception, text: str = "") -> str:
    if isinstance(error, UnicodeError) or _NOT_UTF8.search(text):
        return "It is not UTF-8 text. Save it as UTF-8."
    if isinstance(error, json.JSONDecodeError):
        if "trailing comma" in error.msg:  # since Python 3.13, which points at the comma itself
            error = json.JSONDecodeError(error.msg, error.doc, _skip(error.doc, error.pos + 1))
        found = error.doc[error.pos : error.pos + 1]
        if found in ("]", "}") and error.doc[: error.pos].rstrip(_BLANK).endswith(","):
            return f"It is not JSON: a comma comes before the {found} at column {error.colno}."
        where = f"column {error.colno}, which is {repr(found) if found else 'the end'}"
        return f"It is not JSON: {error.msg.removesuffix(' at')} at {where}."
    if isinstance(error, RecursionError):
        return f"It is nested more than {MAX_DEPTH} levels deep. Flatten it."
    return f"{str(error).rstrip('.')}."
