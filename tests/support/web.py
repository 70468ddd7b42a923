"""Small servers on loopback: one for files, and a proxy that injects faults."""

import contextlib
import http.client
import re
import socket
import struct
import threading
from dataclasses import dataclass
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: str
    headers: http.client.HTTPMessage


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        target = urlsplit(self.path)
        request = Request(self.command, unquote(target.path), target.query, self.headers)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request)
        self.server.answer(self, request, self.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def reply(self, status, body=b"", headers=(), *, cut=False):
        """With `cut`, the connection ends after half of the body."""
        self.send_response_only(status)
        headers = {"content-length": len(body)} | {name.lower(): value for name, value in headers}
        for name, value in headers.items():
            if name not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection |= cut

    def reply_in_chunks(self, status, body=b"", headers=()):
        """An answer that does not tell its length."""
        self.send_response_only(status)
        for name, value in [*headers, ("Transfer-Encoding", "chunked")]:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            pieces = [body[start : start + 5000] for start in range(0, len(body), 5000)]
            self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""]))

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True


class Server(ThreadingHTTPServer):
    """Serves for the length of a `with` block, and keeps a list of its `requests`."""

    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url, self.requests = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}", []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients that are killed or give up are part of the tests."""


class FileServer(Server):
    """Serves a folder. `refuse` may give a status for a request, and `has_ranges` may be turned off."""

    def __init__(self, folder, tls=None):
        super().__init__(tls)
        self.folder, self.has_ranges, self.refuse = folder, True, lambda request: None

    def answer(self, handler, request, _):
        path = self.folder / request.path.lstrip("/")
        if status := self.refuse(request):
            return handler.reply(status, f"<Message>No entry for {handler.path}</Message>".encode())
        if not path.is_file():
            return handler.reply(200, b"<html>A folder</html>") if path.is_dir() else handler.reply(404)
        data, headers = path.read_bytes(), [("ETag", f'"{path.stat().st_mtime_ns}"')]
        headers.append(("Last-Modified", formatdate(path.stat().st_mtime, usegmt=True)))
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))
        if not (wanted and self.has_ranges):
            return handler.reply(200, data, headers)
        first, last = wanted.groups()
        start, end = (int(first), int(last or len(data)) + 1) if first else (max(len(data) - int(last), 0), len(data))
        if start >= len(data):
            return handler.reply(416)
        headers.append(("Content-Range", f"bytes {start}-{min(end, len(data)) - 1}/{len(data)}"))
        return handler.reply(206, data[start:end], headers)


class Scripted(FileServer):
    """A server that first calls `script(handler, request)`. That gives a status, a body and headers, or else None to
    have the file served."""

    def __init__(self, script, folder=None, tls=None):
        super().__init__(folder, tls)
        self.script = script

    def answer(self, handler, request, body):
        reply = self.script(handler, request)
        return handler.reply(*reply) if reply else super().answer(handler, request, body)


def s3_error(status, code, message="No.", headers=()):
    """What a script gives to refuse as S3 does."""
    return status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode(), headers


class Proxy(Server):
    """Passes requests on to `upstream`, unless `fault` gives one of these for them:

    - a status, which is the answer;
    - "reset" or "close": the connection ends, and the request goes no further;
    - "lose": the request is carried out, and the connection ends without an answer;
    - "cut": the answer ends halfway through its body.

    `fault` may also wait, or change the request's headers. `most_at_once` is the peak of requests under way,
    without those for the lock, whose heartbeat waits for no others.
    """

    def __init__(self, upstream):
        super().__init__()
        self.upstream, self.fault = urlsplit(upstream).netloc, lambda request: None
        self.lock, self.under_way, self.most_at_once = threading.Lock(), 0, 0

    @contextlib.contextmanager
    def counted(self):
        with self.lock:
            self.under_way += 1
            self.most_at_once = max(self.most_at_once, self.under_way)
        try:
            yield
        finally:
            with self.lock:
                self.under_way -= 1

    def answer(self, handler, request, body):
        with contextlib.nullcontext() if request.path.endswith("/unfinished.json") else self.counted():
            fault = self.fault(request)
            if fault in (None, "lose", "cut"):
                with contextlib.closing(http.client.HTTPConnection(self.upstream)) as connection:
                    connection.request(request.method, handler.path, body, dict(request.headers))
                    response = connection.getresponse()
                    data = response.read()
        if isinstance(fault, int):
            handler.reply(fault, b"<Error><Code>Injected</Code><Message>An injected fault.</Message></Error>")
        elif fault == "reset":
            handler.reset()
        elif fault in ("close", "lose"):
            handler.close_connection = True
        else:
            handler.reply(response.status, data, response.getheaders(), cut=fault == "cut")
