import contextlib
import gzip
import re
import socket
import threading
import time

from pbqueue import Connection


class Proxy:
    """A loopback proxy before a real server, which loses, delays and repeats what passes.

    `rule(line, body)` sees each request, as in "POST /api/...", and returns None to pass it,
    "drop-request", "drop-response", "hang" (it arrives, but no answer comes), "gzip" (the answer)
    or a status code, perhaps with a body.
    """

    def __init__(self, server):
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self._sockets = set()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.rule = lambda line, body: None
        self.requests = []
        """The first line of each."""
        self.heads = []
        self.delay = 0
        self.mute_streams = False

    def connection(self, **options):
        login = {"email": self._server.email, "password": self._server.password}
        return Connection(self.url, **login, **options)

    @property
    def environment(self):
        return self._server.environment | {"POCKETBASE_URL": self.url}

    def once(self, text, action, times=1):
        """Apply `action` to the next requests whose line holds `text`. Returns the ones hit."""
        hit = []

        def rule(line, body):
            if text in line and len(hit) < times:
                hit.append((line, body))
                return action
            return None

        self.rule = rule
        return hit

    def count(self, text=""):
        return sum(text in line for line in list(self.requests))

    def cut(self):
        """Close every open connection, realtime streams too."""
        for one in list(self._sockets):
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with contextlib.suppress(OSError), client, socket.socket() as upstream:
            self._sockets |= {client, upstream}
            try:
                upstream.connect(("127.0.0.1", self._server.port))
                for one in (client, upstream):
                    one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with client.makefile("rb") as asked, upstream.makefile("rb") as answered:
                    while self._relay(client, upstream, asked, answered):
                        pass
            finally:
                self._sockets -= {client, upstream}

    def _relay(self, client, upstream, asked, answered):
        head, body = _message(asked)
        if not head:
            return False
        line = head.decode().partition(" HTTP/")[0]
        self.requests.append(line)
        self.heads.append(head)
        action = self.rule(line, body)
        if action == "drop-request":
            return False
        if isinstance(action, int | tuple):
            status, page = action if isinstance(action, tuple) else (action, "<html>")
            answer = f"HTTP/1.1 {status} Proxy\r\nContent-Length: {len(page)}\r\n\r\n{page}"
            client.sendall(answer.encode())
            return True
        time.sleep(self.delay / 2)
        upstream.sendall(head + body)
        if line == "GET /api/realtime":
            while chunk := answered.read1():
                if not self.mute_streams:
                    client.sendall(chunk)
            return False
        answer = b"".join(_message(answered))
        if action == "hang":
            asked.read()
        if action == "gzip":
            answer = _compressed(answer)
        elif action or not answer:
            return False
        time.sleep(self.delay / 2)
        client.sendall(answer)
        return True


def _compressed(answer):
    head, _, body = answer.partition(b"\r\n\r\n")
    body = gzip.compress(body)
    headers = b"Content-Encoding: gzip\r\nContent-Length: %d" % len(body)
    return re.sub(rb"Content-Length: \d+", headers, head) + b"\r\n\r\n" + body


def _message(stream):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (line := stream.readline()):
            return b"", b""
        head += line
    if length := re.search(rb"(?im)^content-length: *(\d+)", head):
        return head, stream.read(int(length[1]))
    chunks = []
    while b"chunked" in head.lower() and (line := stream.readline()):
        chunks += [line, stream.read(int(line, 16) + 2)]
        if not int(line, 16):
            break
    return head, b"".join(chunks)
