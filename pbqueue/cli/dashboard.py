"""`pbqueue dashboard`."""

import contextlib
import importlib.util
import socket
import sys
from typing import Annotated

import typer

from pbqueue.cli.common import Url, connect
from pbqueue.errors import SchemaError, SettingsError

commands = typer.Typer()


@commands.command()
def dashboard(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="PORT", help="0 takes a free one.")
    ] = 8091,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A host name to answer to, as behind a proxy."),
    ] = None,
    link: Annotated[
        bool | None,
        typer.Option(help="Print a link that logs in once. Default: only to a terminal."),
    ] = None,
    url: Url = None,
) -> None:
    """Serve a live web page of the queues, and /metrics.

    Log in as a superuser, with a login made by `pbqueue account`, or by the printed link.

    \b
    Example:
      pbqueue dashboard --port 8091
    """
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise SettingsError(
            "The dashboard needs starlette and uvicorn. Install pbqueue with its `dashboard` "
            "extra: pip install 'pbqueue[dashboard]'"
        )
    import uvicorn

    from pbqueue.dashboard import create_app

    connection = connect(url)
    app = create_app(connection, hosts=allow_host or ())
    with _listen(host, port) as listener:
        # A wrong URL or login ends the command. Missing triggers are for the page to show.
        with contextlib.suppress(SchemaError):
            connection.schedules()
        page = _page_url(listener)
        typer.echo(f"The dashboard of {connection.url} is at {page}")
        # Output that goes to no terminal usually goes to a log, which is no place for a login.
        if sys.stdout.isatty() if link is None else link:
            typer.echo(f"This link logs in once, within ten minutes: {app.login_link(page)}")
        else:
            typer.echo("Log in as a superuser or a queue account. --link prints a login link.")
        config = uvicorn.Config(
            app, log_level="warning", server_header=False, ws="none", timeout_graceful_shutdown=5
        )
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        cause = str(error).partition(" (while")[0]
        raise SettingsError(
            f"Cannot listen on port {port} of {host}: {cause}. Choose another --port or --host."
        ) from None


def _page_url(listener: socket.socket) -> str:
    address, port, *_ = listener.getsockname()
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
