"""A stand-in for a language model. It answers on loopback, slowly, with a word on each line."""

import contextlib
import json
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = (
    "This text is mostly about {}. A real model would now say a good deal more, "
    "one word at a time, and would send you the bill for each of them."
)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        topics = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(f"The model was asked about {topics!r}.", flush=True)
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # the worker has died
            for word in ANSWER.format(", ".join(topics)).split():
                self.wfile.write(f"{word}\n".encode())
                time.sleep(0.1)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextlib.contextmanager
def serve() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
