"""TLS and forward proxies, in front of a real server."""

import asyncio
import contextlib
import socket
import ssl
import subprocess
import threading

import pytest

from pbqueue import Connection, Queue, SettingsError
from pbqueue.wire import http


@contextlib.contextmanager
def front(server, greet):
    """Lets `greet` begin each connection on loopback, and pipes the rest to the server."""

    def pipe(source, sink):
        with contextlib.suppress(OSError), sink:
            while data := source.recv(65536):
                sink.sendall(data)

    def serve(client):
        with contextlib.suppress(OSError):
            upstream = socket.create_connection(("127.0.0.1", server.port))
            client = greet(client, upstream)
            threading.Thread(target=pipe, args=(upstream, client), daemon=True).start()
            pipe(client, upstream)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def certificate(tmp_path):
    """A server's TLS context, with its certificate in tmp_path/cert.pem."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "
    command += "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    try:
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    except FileNotFoundError:
        pytest.skip("openssl is not installed, so TLS is not tested")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    http.tls.cache_clear()
    yield context
    http.tls.cache_clear()


def push_both_ways(server, url):
    queue = Queue("jobs", connection=Connection(url, email=server.email, password=server.password))
    queue.push(1)
    asyncio.run(queue.apush(2))
    return queue.size()


def test_tls_is_verified_and_its_connection_kept(server, certificate, tmp_path, monkeypatch):
    greeted = []

    def greet(client, _):
        greeted.append(certificate.wrap_socket(client, server_side=True))
        return greeted[-1]

    with front(server, greet) as port:
        with pytest.raises(SettingsError, match="SSL_CERT_FILE"):
            push_both_ways(server, f"https://127.0.0.1:{port}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        http.tls.cache_clear()
        assert push_both_ways(server, f"https://127.0.0.1:{port}") == 2
    assert len(greeted) == 2  # one for each driver


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_forward_proxy_gets_the_address_and_its_login(
    server, certificate, tmp_path, monkeypatch, scheme
):
    heads = []

    def greet(client, upstream):
        heads.append(client.recv(65536))
        if scheme == "http":
            upstream.sendall(heads[-1])
            return client
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return certificate.wrap_socket(client, server_side=True)

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    with front(server, greet) as port, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        proxies = {address: f"http://me:pw@127.0.0.1:{port}"}  # other tests' streams may linger
        monkeypatch.setattr(http, "proxy_for", lambda url: proxies.get(url.netloc.decode()))
        assert push_both_ways(server, f"{scheme}://{address}") == 2
    for head in heads:
        assert address.encode() in head.split(b"\r\n")[0] and b"Basic bWU6cHc=" in head


@pytest.mark.parametrize(("entry", "proxied"), [("{host}:{port}", 0), ("{host}", 0), ("x:1", 2)])
def test_no_proxy_means_the_same_to_both_drivers(server, monkeypatch, entry, proxied):
    """The address is this machine's, in a spelling that gets no exception as loopback."""
    host, greeted = "127.1", []

    def greet(client, _):
        greeted.append(client)
        return client

    with front(server, greet) as proxy_port, front(server, lambda client, _: client) as port:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, f"127.0.0.1:{proxy_port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, entry.format(host=host, port=port))
        assert push_both_ways(server, f"http://{host}:{port}") == 2
    assert len(greeted) == proxied


def test_a_bad_certificate_file_is_named(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    http.tls.cache_clear()
    with pytest.raises(SettingsError, match="certificates that SSL_CERT_FILE"):
        push_both_ways(server, f"https://127.0.0.1:{server.port}")


def test_a_proxy_may_compress_unasked(server, proxy):
    proxy.rule = lambda line, body: "gzip"
    assert push_both_ways(server, proxy.url) == 2
