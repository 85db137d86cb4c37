"""The options that pick some of a queue's tasks."""

from typing import Annotated, Any

import typer

from pbqueue.cli.common import duration_option, pairs

_ONLY = "Only those with this"

Key = Annotated[str | None, typer.Option(metavar="TEXT", help=f"{_ONLY} key.")]
Group = Annotated[str | None, typer.Option(metavar="TEXT", help=f"{_ONLY} group.")]
Tenant = Annotated[str | None, typer.Option(metavar="TEXT", help=f"{_ONLY} tenant.")]
Owner = Annotated[str | None, typer.Option(metavar="ID", help=f"{_ONLY} owner.")]
Meta = Annotated[
    list[str] | None, typer.Option(metavar="KEY=TEXT", help=f"{_ONLY} meta. Repeatable.")
]
Text = Annotated[
    str | None, typer.Option("--text", metavar="TEXT", help=f"{_ONLY} in their payload.")
]
Error = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Only those whose error has this text.")
]
Limit = Annotated[int | None, typer.Option(min=0, metavar="N", help="At most so many.")]
OlderThan = Annotated[float | None, duration_option(help="Only those so long in their state.")]
NewerThan = Annotated[float | None, duration_option(help="Only those at most so long in it.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count them.")]


def given(meta: list[str] | None, **others: object) -> dict[str, Any]:
    """As keywords for the queue's methods."""
    found = others | {"meta": pairs(meta) or None}
    return {name: value for name, value in found.items() if value is not None}
