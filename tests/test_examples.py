"""The examples' own tests, run as their readers would."""

import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_fastapi_app(programs):
    shutil.copytree(EXAMPLES / "fastapi_app", programs.folder, dirs_exist_ok=True)
    process = programs.start("-m", "pytest", "-q")
    assert process.wait(90) == 0, process.output()
    assert "2 passed" in process.output()


def test_the_django_app(programs):
    pytest.importorskip("django.tasks", reason="Django 6 needs Python 3.12")
    shutil.copytree(EXAMPLES / "django_app", programs.folder, dirs_exist_ok=True)
    process = programs.start("manage.py", "test")
    assert process.wait(90) == 0, process.output()
    assert "Ran 2 tests" in process.output()


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("emails.py", ["Sent 'Welcome' to ada@", "Kept for a week", "FAILED"]),
        ("workflow.py", ["This happens once.", "It has 8 words", "\nPublished.\n"]),
    ],
)
def test_the_demo(programs, name, lines):
    process = programs.start(EXAMPLES / name)
    assert process.wait(90) == 0, process.output()
    assert [process.output().count(line) for line in lines] == [1] * len(lines)
