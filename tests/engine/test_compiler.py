"""The language of the engine's SQL, and the mistakes that its build refuses."""

import typing
from pathlib import Path

import pytest

from pbqueue.engine import calls, source
from pbqueue.engine.claim import Ack, ClaimRequest
from pbqueue.engine.install import build, plans, schema
from pbqueue.engine.report import Note, Outcome
from pbqueue.engine.source import SourceError
from support.releases import later_build


def verb(body, name="mine", parameters="task TEXT"):
    return f"CREATE VERB {name} ON queue_commands ({parameters}) BEGIN\n  {body};\nEND;\n"


@pytest.mark.parametrize(
    ("sql", "complaint"),
    [
        (verb("CALL move (task => :task, stat => 'ready')"), "move has no parameter stat"),
        (verb("CALL move (task => :task)"), "move needs the argument state"),
        (verb("CALL shift (task => :task)"), "shift, which is no verb"),
        (verb("SELECT :task, :tsak"), "mine has no parameter tsak"),
        (verb("SELECT 1"), "mine does not use task"),
        (verb("SELECT :task ->> 'state'"), "reads a JSON key"),
        (verb("SELECT $state(:task)"), r"no macro \$state"),
        (verb("SELECT $first_due(:task)"), r"takes \(queue, state\)"),
        (verb("SELECT :task", parameters="task"), "TEXT or NUMBER"),
        (verb("SELECT :task", name="move"), "move is defined twice"),
        (verb("CALL mine (task => :task)"), "in a circle"),
        ("CREATE MACRO mine AS :task;\n" + verb("SELECT :task, $mine"), "no parameter task"),
    ],
)
def test_the_build_refuses_a_mistake(sql, complaint):
    with pytest.raises(SourceError, match=complaint):
        later_build(sql)


def test_strings_comments_and_case_expressions_are_left_whole():
    body = "SELECT ':a $b; -- c', CASE WHEN :task THEN 1 END; -- it's a remark\n SELECT 2"
    *_, mine = later_build(verb(body)).triggers
    assert mine.statements == [
        "SELECT ':a $b; -- c', CASE WHEN NEW.text1 THEN 1 END",
        "SELECT 2",
        "SELECT RAISE(IGNORE)",
    ]


def test_a_call_from_python_is_checked_by_name():
    with pytest.raises(SourceError, match="purge has no parameter id"):
        calls.prepare("purge", params={"id": "x", "state": "ready"})
    with pytest.raises(SourceError, match="purge needs the argument state"):
        calls.prepare("purge", params={"ids": []})


@pytest.mark.parametrize(
    ("item", "name"),
    [(Ack, "acknowledge"), (ClaimRequest, "claim"), (Outcome, "settle"), (Note, "note")],
)
def test_the_items_of_a_list_have_the_parameters_of_their_verb(item, name):
    definitions = source.definitions(source.engine_text())
    (found,) = (one for one in definitions if (one.kind, one.name) == ("VERB", name))
    only_for_successes = {"result", "drop"}
    assert typing.get_type_hints(item).keys() - only_for_successes <= found.parameters.keys()


def test_each_step_fits_into_a_request_that_pocketbase_leaves_alone():
    steps = [*plans.install(build.current()), *plans.uninstall()]
    requests = [text for step in steps for text in (*step.queries, *step.statements)]
    assert max(map(len, requests)) <= build.REQUEST_BYTES
    assert not [mark for mark in ("{:", "{{", "[[") if mark in " ".join(requests)]


def test_the_switch_leaves_room_for_later_migrations():
    steps = plans.install(build.current())
    plain_switch = [
        text for step in steps for text in step.statements if "iif((SELECT count" in text
    ][-1]
    assert len(plain_switch) < build.REQUEST_BYTES / 2


def test_the_file_of_collections_is_up_to_date():
    saved = Path(__file__).parents[2] / "schema" / "collections.json"
    assert saved.read_text() == schema.as_json(), "see the first line of schema.py"
