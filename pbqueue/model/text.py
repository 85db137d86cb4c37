"""Users' text and errors on their way to a terminal or into the database."""

import os
import re
import traceback
from pathlib import Path
from types import TracebackType

from pbqueue.errors import Fail, PayloadError

MAX_REASON = 4000
MAX_SUMMARY = 300
_TRACEBACK = re.compile(r"^(?:  \+ Exception Group )?Traceback \(most recent call last\):\n", re.M)
_FRAME = re.compile(r'^([ |]*)  File ".*\n(?:\1  (?!File ").*\n)*', re.M)
OWN_CODE = f"{Path(__file__).parents[1]}{os.sep}"


def printable(text: str) -> str:
    """One line that cannot steer a terminal: control characters appear as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def users_frames(error: BaseException) -> TracebackType | None:
    """An error's traceback from where pbqueue called the user's code."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(OWN_CODE):
        frames = frames.tb_next
    return frames


def describe(error: BaseException) -> tuple[str, str]:
    """One line, and a reason that starts with that line and goes on with the traceback."""
    try:
        message = str(error)
    except BaseException:
        message = "<its __str__ failed>"
    kind = type(error).__name__
    whole = (message if isinstance(error, Fail) else f"{kind}: {message}") if message else kind
    summary = shortened(" ".join(whole[: MAX_SUMMARY * 10].split()), MAX_SUMMARY)
    if isinstance(error, Fail | PayloadError):
        return summary, shortened(whole, MAX_REASON)
    frames = users_frames(error)
    try:
        lines = traceback.format_exception(type(error), error, frames)
    except BaseException:
        lines = traceback.format_tb(frames)
    trace = "".join(shortened(line, MAX_REASON // 3) for line in lines)
    return summary, f"{summary}\n\n{shortened(trace, MAX_REASON - MAX_SUMMARY - 2)}"


def type_and_message(reason: str) -> str:
    """A reason of `describe`'s without the frames, source lines and causes in its traceback."""
    summary, *traces = _TRACEBACK.split(reason)
    if not traces:
        return reason
    frames = list(_FRAME.finditer(last := traces[-1]))
    if last.startswith("  | "):  # a group, with each of its exceptions
        return summary + _FRAME.sub("", last)
    return summary + last[frames[-1].end() if frames else 0 :]


def shortened(text: str, most: int) -> str:
    """Without the middle, and without the characters that PocketBase or SQLite refuse."""
    if len(text) > most:
        head = (most - 5) // 2
        text = f"{text[:head]} ... {text[head + 5 - most :]}"
    return text.encode(errors="replace").decode().replace("\0", "?")


def class_path(error: BaseException) -> str:
    return shortened(f"{type(error).__module__}.{type(error).__qualname__}", MAX_SUMMARY)
