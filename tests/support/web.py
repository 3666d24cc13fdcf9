"""Web servers on loopback, with a certificate authority of their own."""

import base64
import gzip
import json
import os
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from augments.sandbox.network import dialing
from augments.sandbox.network.certificates import Authority


class Site(BaseHTTPRequestHandler):
    """It echoes each request, serves `server.git` to whoever has `server.token`, and also acts as a proxy."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _body(self):
        if "content-length" in self.headers or "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        data = b""
        while size := int(self.rfile.readline(), 16):
            data += self.rfile.read(size + 2)[:-2]
        return data + self.rfile.readline()[:0]

    def _answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        body, given = self._body(), self.headers.get("authorization", "")
        self.server.seen.append((self.path, dict(self.headers.items())))
        plain = base64.b64decode(given[6:]).decode() if given.startswith("Basic ") else given
        if ".git/" not in self.path:
            echo = body or json.dumps([given, plain, self.headers.get("x-api-key")]).encode()
            packed = {"content_encoding": self.path[1:]} if self.path in ("/gzip", "/br") else {}
            return self._answer(200, gzip.compress(echo) if packed else echo, x_echo=plain, **packed)
        if not plain.endswith(self.server.token):
            return self._answer(401, b"", www_authenticate='Basic realm="git"')
        path, _, query = self.path.partition("?")
        variables = {"GIT_PROJECT_ROOT": str(self.server.git), "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path}
        variables |= {"QUERY_STRING": query, "REQUEST_METHOD": self.command, "PATH": os.defpath}
        variables["CONTENT_TYPE"] = self.headers.get("content-type", "")
        head, _, rest = subprocess.check_output(["git", "http-backend"], input=body, env=variables).partition(
            b"\r\n\r\n"
        )
        return self._answer(200, rest, **dict(line.split(": ", 1) for line in head.decode().splitlines()))

    do_POST = do_GET

    def do_CONNECT(self):
        self.server.seen.append((self.path, dict(self.headers.items())))
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as onward:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=_copy, args=(self.connection, onward), daemon=True).start()
            _copy(onward, self.connection)


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass


@contextmanager
def serving(authority: Authority | None = None, name="site.test"):
    with _Server(("127.0.0.1", 0), Site) as server:
        server.seen, server.port = [], server.server_port
        if authority:
            context: ssl.SSLContext = authority.server_context(name)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def resolve_to_loopback(monkeypatch):
    """Names in .test lead to the loopback, and no other is known. Gives the list of those that are looked up."""

    async def resolve(host, port):
        asked.append(host)
        if not host.endswith(".test") or host == "only-the-proxy-knows.test":
            raise socket.gaierror("unknown")
        return ["127.0.0.1"]

    asked = []
    monkeypatch.setattr(dialing, "resolve", resolve)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return asked
