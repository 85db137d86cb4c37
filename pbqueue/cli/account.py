"""`pbqueue account`."""

from typing import Annotated

import typer

from pbqueue.cli.common import Json, Url, Yes, confirm, connect
from pbqueue.cli.output import Row, as_json, listing, moment, say
from pbqueue.errors import InvalidOption

commands = typer.Typer()
account = typer.Typer(no_args_is_help=True)
commands.add_typer(account, name="account")

Name = Annotated[str, typer.Argument(metavar="NAME", help="A word, or an email address.")]


@account.callback()
def _group() -> None:
    """Make and revoke logins that can only use the queue.

    With one, a worker's machine needs no superuser password.

    \b
    Example:
      pbqueue account create worker-1 > worker-1.env
    """


@account.command()
def create(name: Name, yes: Yes = False, json: Json = False, url: Url = None) -> None:
    """Make a login, and print its settings this once.

    It asks first if rules of your own collections would let the login in.

    \b
    Example:
      pbqueue account create worker-1 > worker-1.env
    """
    from pbqueue.admin import accounts

    connection = connect(url)
    if exposed := accounts.exposed(connection):
        named = ", ".join(f"{name} ({', '.join(actions)})" for name, actions in exposed.items())
        warning = f"Any login passes the rules of {named}, and so does this one."
        if yes:
            say(warning, err=True)
        confirm(f"{warning} Make it all the same?", yes)
    login = accounts.create(connection, name)
    settings = {"url": connection.url, **vars(login)}
    if json:
        typer.echo(as_json(settings))
    else:
        say(*(f"POCKETBASE_{key.upper()}={value}" for key, value in settings.items()))


@account.command("list")
def list_(json: Json = False, url: Url = None) -> None:
    """List the limited logins.

    \b
    Example:
      pbqueue account list
    """
    from pbqueue.admin import accounts

    found = accounts.existing(connect(url))
    rows: list[Row] = [[login.email, moment(login.created)] for login in found]
    listing(found, json, ["LOGIN", "CREATED"], rows, "There is no limited login.")


@account.command()
def revoke(name: Name, yes: Yes = False, url: Url = None) -> None:
    """Delete a login. Its workers are refused at once.

    \b
    Example:
      pbqueue account revoke worker-1
    """
    from pbqueue.admin import accounts

    connection = connect(url)
    confirm(f"Revoke {name}, and so stop the workers that use it?", yes)
    if not accounts.revoke(connection, name):
        raise InvalidOption(f"There is no login {name}. `pbqueue account list` shows them.")
    say(f"Revoked {name}.")
