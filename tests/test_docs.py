"""The Python blocks of each page run, in order, as one program against a real server."""

import inspect
import re
from pathlib import Path

import pytest

import pbqueue

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RELEASED_PAGES = """README browsers connecting dashboard dependencies limits on-call pulling pushing
    records results schedules schema testing topics worker-command workers"""
BLOCK = re.compile(r"(<!-- not run -->\n)?```python\n(.*?)```", re.S)


def pages(wanted, without=()):
    found = [page for page in PAGES if wanted in page.read_text() and page.stem not in without]
    return pytest.mark.parametrize("page", found, ids=[page.stem for page in found])


def run_examples(text, server, programs):
    blocks = BLOCK.findall(text)
    assert [compile(source, "page", "exec") for _, source in blocks]
    script = programs.write("page.py", "\n".join(code for skip, code in blocks if not skip))
    process = programs.start(script, env=server.environment)
    assert process.wait(90) == 0, process.output()


@pages("```python", without=["tutorial"])
def test_examples_run(page, own_server, programs):
    run_examples(page.read_text(), own_server, programs)


@pytest.mark.parametrize("name", RELEASED_PAGES.split())
def test_the_examples_of_the_first_release_still_run(name, released, own_server, programs):
    (page,) = released.rglob(f"{name}.md")
    run_examples(page.read_text(), own_server, programs)


@pages("](")
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_every_export_and_every_async_twin():
    text = "".join(
        (ROOT / "docs" / f"{name}.md").read_text() for name in ("reference", "connecting")
    )
    assert [name for name in pbqueue.__all__ if name not in text] == []
    faces = [
        getattr(pbqueue, name)
        for name in ("Queue", "TaskRef", "Job", "Connection", "Topic", "Limit")
    ]
    twins = {
        name[1:]
        for face in faces
        for name, member in inspect.getmembers(face)
        if inspect.iscoroutinefunction(member)
    }
    assert set(re.findall(r"◆ `(\w+)", text)) == twins
