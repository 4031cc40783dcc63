"""Stores on loopback, and a proxy that makes one fail."""

import http.client
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MOTO = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "0"]


@contextmanager
def started(command, folder):
    """Run a server that prints its address, and give that."""
    log = folder / "log"
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out, cwd=folder) as server:
        try:
            while not (address := re.search(r"http://127\.0\.0\.1:\d+(?=\s)", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.05)
            yield address[0]
        finally:
            server.kill()


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def proxy(target, fault):
    """Pass requests on to `target`, except where `fault(method, path)` gives a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refusal := fault(self.command, self.path):
                (status, body), headers = refusal, {}
            else:
                store = http.client.HTTPConnection(target.removeprefix("http://"))
                store.request(self.command, self.path, sent, dict(self.headers))
                answer = store.getresponse()
                status, body = answer.status, answer.read()
                headers = {name.lower(): value for name, value in answer.getheaders()}
                headers.pop("transfer-encoding", None)
                store.close()
            self.send_response_only(status)
            for name, value in ({"content-length": len(body)} | headers | {"connection": "close"}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_DELETE = do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = relay

    with serving(Handler) as address:
        yield address
