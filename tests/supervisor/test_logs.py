import json

NASTY = "\x1b]0;title\x07\x9b2J\r\n2030-01-01 00:00:00 ERROR forged \u202e"
RAISES = """
import logging

@jobs.handler()
def handle(task):
    logging.getLogger("mine").info("got %s", task, extra={"size": len(task)})
    raise ValueError(task)
"""


def test_text_names_the_task_which_can_neither_steer_the_terminal_nor_forge_a_line(project, queue):
    project.write(RAISES)
    ref = queue.push(NASTY)
    output = project.finish("tasks", "--burst", "--log-level", "WARNING")

    first, *rest = output.removesuffix("\n").split("\n")
    assert f"Task {ref.id} of jobs, attempt 1: failed: ValueError: \\x1b]0;title" in first
    assert all(line.isprintable() for line in [first, *rest])
    assert all(line.startswith("    ") for line in rest)
    assert "raise ValueError(task)" in output


def test_json_has_one_object_a_line_with_the_queue_the_id_and_the_attempt(project, queue):
    project.write(f"{RAISES}\njobs.on_shutdown(lambda: 1 / 0)")
    ref = queue.push(NASTY)
    output = project.finish("tasks", "--burst", "--log-format", "json", status=1)

    assert output.isascii()
    entries = [json.loads(line) for line in output.splitlines()]
    (mine,) = (entry for entry in entries if entry["logger"] == "mine")
    assert (mine["message"], mine["size"]) == (f"got {NASTY}", len(NASTY))
    (failure,) = (entry for entry in entries if entry["level"] == "error")
    assert (failure["queue"], failure["task_id"], failure["attempt"]) == ("jobs", ref.id, 1)
    assert "raise ValueError(task)" in failure["traceback"]
    assert entries[-1]["level"] == "critical"
    assert "shutdown hook" in entries[-1]["message"]
