"""What every request passes first: the checks of its host and origin, and the safety headers."""

import ipaddress
import re
from collections.abc import Iterable

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pbqueue.model import options

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NAME = re.compile(r"[\w.-]+")
_HOST = re.compile(r"(?:([\w.-]+)|\[([0-9a-f:.]+)\])(?::(\d{1,5}))?")


def checked_hosts(hosts: Iterable[str]) -> frozenset[str]:
    if isinstance(hosts, str):
        raise options.invalid("hosts", hosts, 'a list of names, as in ["ops.example.com"]')
    names = list(hosts)
    for name in names:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise options.invalid("A host", name, "a name like ops.example.com, with no port")
    return frozenset({"localhost", *map(str.lower, names)})


class Guard:
    def __init__(self, app: ASGIApp, hosts: frozenset[str]) -> None:
        self._app = app
        self._hosts = hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        app = PlainTextResponse(refusal, 403) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        if not self._is_ours(headers.get("host", "").lower()):
            return (
                "The dashboard does not answer to this host name. "
                "Add it with `pbqueue dashboard --allow-host NAME` or create_app(hosts=[...])."
            )
        if _is_cross_site(headers) and not _opens_the_page(scope, headers):
            return "The dashboard refuses requests from other sites."
        return None

    def _is_ours(self, host: str) -> bool:
        """Another site can point its own name at this server, but an address is only itself."""
        found = _HOST.fullmatch(host)
        if not found or int(found[3] or 0) > 65535:
            return False
        name = found[1] or found[2]
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self._hosts
        return True


def _is_cross_site(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site only to HTTPS and loopback. Elsewhere Origin tells."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers["host"]


def _opens_the_page(scope: Scope, headers: Headers) -> bool:
    """A link in an alert or a chat may lead to the page, which holds no data of its own."""
    return (
        scope["method"] == "GET"
        and scope["path"] in ("/", f"{scope.get('root_path', '')}/")
        and headers.get("sec-fetch-dest") == "document"
    )
