import itertools
import os
import signal
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest

from pbqueue.cli import output, payloads
from pbqueue.engine.push import ROWS
from support import until

EXACT = ['{"b": 1.0, "a": 12345678901234567890123}', "9223372036854775809", "1.10", '"1"', "null"]


def stored(api):
    return [text for (text,) in api.sql("SELECT task || '' FROM queue_tasks ORDER BY rowid")]


def numbers(count):
    return "".join(f"{n}\n" for n in range(count)).encode()


def test_one_task_is_stored_with_its_options_and_its_id_printed(cli, queue):
    options = ["--priority", "-3", "--delay", "2h", "--expires", "1d", "--group", "g", "--keep"]
    first = queue.get(cli("push", "jobs", "{}", "--key", "k", *options).strip()).status()
    assert (first.priority, first.key, first.group, first.kept) == (-3, "k", "g", True)
    assert round((first.due - first.created).total_seconds()) == 7200
    assert round((first.expires - first.created).total_seconds()) == 86400

    repeat = cli.run("push", "jobs", "{}", "--key", "k")
    assert (repeat.out.strip(), "nothing was stored" in repeat.err) == (first.id, True)
    child = queue.get(cli("push", "jobs", "2", "--after", first.id).strip()).status()
    assert (child.state, child.after) == ("blocked", (first.id,))
    late = queue.get(cli("push", "jobs", "3", "--run-at", "2090-01-01T02:00+02:00").strip())
    assert late.status().due == datetime(2090, 1, 1, tzinfo=UTC)


def test_the_text_of_a_task_stays_exact_by_every_way_in(cli, api):
    for text in EXACT:
        cli("push", "jobs", f" {text}\n")
    cli("push", "jobs", "--file", "-", stdin="\n".join(EXACT).encode())
    cli("push", "jobs", "--file", "-", stdin=f"[ {' , '.join(EXACT)} ]".encode())
    assert stored(api) == EXACT * 3


@pytest.mark.parametrize(
    ("content", "tasks"),
    [
        (b"", []),
        (b"[ ]\n", []),
        (b'\xef\xbb\xbf\r\n{"a": 1}\r\n\r\n  2  \r\n', ['{"a": 1}', "2"]),
        ('"a\u2028b"\n"é"'.encode(), ['"a\u2028b"', '"é"']),
        (b"[1, 2]\n\n[3]\n", ["[1, 2]", "[3]"]),
        (b"[[1, 2], [3]]\n\n", ["[1, 2]", "[3]"]),
        (b'\n[\n  {\n  "a": "],"\n  },\n  2\n]\n', ['{\n  "a": "],"\n  }', "2"]),
    ],
)
def test_files_as_editors_and_exports_write_them(cli, api, content, tasks):
    Path("tasks").write_bytes(content)
    assert cli("push", "jobs", "--file", "tasks") == f"Stored {len(tasks)} tasks in jobs.\n"
    assert stored(api) == tasks


def test_lines_settles_what_a_lone_array_is(cli, api):
    cli("push", "jobs", "--file", "-", "--lines", stdin=b"[1, 2]\n")
    assert stored(api) == ["[1, 2]"]


BAD = {
    "not JSON": b"{'a': 1}",
    "holds NaN": b'{"a": NaN}',
    "holds 1e999": b"[1e999]",
    "'a' twice": b'{"a": 1, "a": 2}',
    "a comma comes before": b"[1,]",
    "UTF-8": '"é"'.encode("latin-1"),
    "escape": b'"\\ud800"',
    "levels deep": b"[" * 300 + b"]" * 300,
    "200 levels deep": b"[" * 100_000 + b"]" * 100_000,
    "the limit is": b'"' + b"x" * 2**21 + b'"',
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_task_is_named_by_its_line_and_those_before_it_are_stored(cli, api, cause):
    for content in (b"1\n\n%s\n2\n", b"[\n1,\n%s,\n2]"):
        line = cli.error("push", "jobs", "--file", "-", stdin=content % BAD[cause])
        assert line.startswith("Line 3: ")
        assert cause in line
        assert line.endswith("Stored: the first 1 task. Go on with --skip 1.")
    assert cause in cli.error("push", "jobs", BAD[cause].decode(errors="surrogateescape"))
    assert stored(api) == ["1", "1"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n  "a": 1\n}\n', "one whole task a line"),
        (b"[12", "Expecting ',' or ']'"),
        (b"[] 1", "Extra data"),
        ("[1]".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_file_of_another_shape_stores_nothing(cli, queue, content, cause):
    line = cli.error("push", "jobs", "--file", "-", stdin=content)
    assert (cause in line, line.endswith("Nothing was stored."), queue.size()) == (True, True, 0)


def test_a_load_goes_on_from_where_it_stopped(cli, queue, monkeypatch):
    monkeypatch.setattr(output, "PROGRESS_GAP", 0)
    line = cli.error("push", "jobs", "--file", "-", stdin=numbers(1200) + b"oops\n1201\n")
    assert line.startswith("Line 1201: ")
    assert line.endswith("--skip 1200.")
    ran = cli.run("push", "jobs", "--file", "-", "--skip", 1200, stdin=numbers(1202))
    assert (ran.out, ran.err) == ("Stored 2 tasks in jobs.\n", "Tasks stored: 2\n")
    assert [task.task for task in queue.tasks()] == list(range(1202))


def test_json_lines_are_read_no_further_than_needed():
    endless = (f"[{n}]\n" for n in itertools.count())
    assert list(itertools.islice(payloads.in_file(endless), 3)) == ["[0]", "[1]", "[2]"]


def test_a_pipe_is_stored_as_it_comes_and_ctrl_c_says_how_far(programs, queue):
    os.mkfifo(pipe := programs.folder / "pipe")
    process = programs.start("-m", "pbqueue", "push", "jobs", "--file", pipe)
    with pipe.open("wb", buffering=0) as writer:
        writer.write(numbers(ROWS + 5))
        until(lambda: queue.size() == ROWS)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert f"Interrupted. Stored: the first {ROWS:,} tasks." in process.output()


def test_ctrl_c_during_a_call_finds_out_what_became_of_it(cli, queue, proxy):
    def interrupt_the_first_push(line, body):
        if "queue_pushes" not in line:
            return None
        proxy.rule = lambda line, body: None
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return "hang"

    proxy.rule = interrupt_the_first_push
    ran = cli.run("push", "jobs", "--file", "-", "--url", proxy.url, stdin=numbers(ROWS + 5))
    assert (ran.status, queue.size()) == (130, ROWS)
    assert ran.err.endswith(f"tasks. Go on with --skip {ROWS}.\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either one task"),
        (["1", "--file", "-"], "either one task"),
        (["--file", "nowhere.jsonl"], "nowhere.jsonl: No such file"),
        (["--file", "."], "Is a directory"),
        (["--file", "-", "--key", "k"], "only the file's first task"),
        (["1", "--delay", "1h", "--expires", "1m"], "expire before"),
        (["--file", "-", "--after", "nobody"], "Nothing was stored."),
    ],
)
def test_wrong_arguments_store_nothing(cli, queue, arguments, cause):
    assert cause in cli.error("push", "jobs", *arguments, stdin=b"1\n")
    assert queue.size() == 0
