"""The log's two formats. In neither can a task's text steer a terminal or forge an entry."""

import json
import logging
from datetime import UTC, datetime

from pbqueue.model.text import printable
from pbqueue.worker.supervisor.plan import Plan

log = logging.getLogger("pbqueue.supervisor")

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_CHATTY = ("httpcore", "watchfiles")


class _Format(logging.Formatter):
    def traceback(self, record: logging.LogRecord) -> str:
        raised = self.formatException(record.exc_info) if record.exc_info else ""
        return "\n".join(filter(None, (raised, record.stack_info)))


class TextFormat(_Format):
    def format(self, record: logging.LogRecord) -> str:
        head = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname:<7}"
        lines = [f"{head} [{record.process}] {record.name}: {record.getMessage()}"]
        lines += (f"    {line}" for line in self.traceback(record).split("\n") if line)
        return "\n".join(map(printable, lines))


class JsonFormat(_Format):
    def format(self, record: logging.LogRecord) -> str:
        entry = {key: value for key, value in vars(record).items() if key not in _STANDARD}
        own = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if traceback := self.traceback(record):
            own["traceback"] = traceback
        return json.dumps(own | entry | own, default=str, skipkeys=True)


def configure(plan: Plan) -> None:
    """Send the entries of every logger, the user's too, to standard error.

    Under Django the project has set up its logging by now, and its other handlers stay.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormat() if plan.log_format == "json" else TextFormat())
    others = [one for one in logging.root.handlers if type(one) is not logging.StreamHandler]
    logging.root.handlers[:] = [handler, *others]
    logging.root.setLevel(plan.log_level.upper())
    logging.captureWarnings(True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))
