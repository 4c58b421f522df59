"""A real S3 server on loopback, behind a proxy that can fail or hold back requests.

The fixture `s3` gives a test a folder of its own there, and points AWS's environment variables at it. Child processes
and workers that start afterwards inherit them.
"""

import http.client
import os
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import closing, suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

import pytest
from support import program

HOST, BUCKET = "127.0.0.1", "tests"
KEY, SECRET = "dummy-access-id", "dummy/Secret+0123456789"
CREDENTIALS = {"access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1"}
BRIEFLY = {"max_retries": 2, "backoff": {"init_backoff": timedelta(milliseconds=1)}}  # as a `retry_config`


class Request(NamedTuple):
    """`path` has the query too."""

    method: str
    path: str
    headers: dict


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """Its port."""
    home = tmp_path_factory.mktemp("minio")
    (home / "data" / BUCKET).mkdir(parents=True)
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off", "CALLHOME_ENABLE": "off"}
    command = [program("minio"), "server", "--quiet", "--address", f"{HOST}:{port}", "--certs-dir", home, home / "data"]
    environment = {f"MINIO_{name}": value for name, value in settings.items()} | {"HOME": str(home), "MINIO_CI_CD": "1"}
    with (home / "log").open("w") as log, subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + 120
            while not _is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def _is_ready(port):
    with suppress(OSError), closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request := Request(self.command, unquote(self.path), dict(self.headers)))
        fault = self.server.fault(request)
        if fault == "drop":
            self.close_connection = True
        elif isinstance(fault, int):  # as S3's may, the error quotes the request
            text = f"<Error><Code>Injected</Code><Message>On purpose</Message><Request>{self.headers}</Request></Error>"
            self.answer(fault, [("Content-Length", len(text))], text.encode())
        else:
            with closing(http.client.HTTPConnection(HOST, self.server.target)) as connection:
                connection.request(self.command, self.path, body, self.headers)
                contents = (answer := connection.getresponse()).read()
            headers = [pair for pair in answer.getheaders() if pair[0] not in ("Transfer-Encoding", "Connection")]
            headers += [] if answer.getheader("Content-Length") else [("Content-Length", len(contents))]
            self.close_connection = fault == "cut"
            self.answer(answer.status, headers, contents[: len(contents) // 2] if fault == "cut" else contents)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def answer(self, status, headers, contents):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else contents)


class S3(ThreadingHTTPServer):
    """The proxy. `url` is the test's folder, and `store` obstore's client of it, which goes past the proxy.

    `requests` has all that came. `fault(request)` is called for each, and may wait. It gives None to let it through, a
    status to answer with, "drop" to close the connection, or "cut" to do so halfway through the answer.
    """

    request_queue_size = 256

    def __init__(self, target):
        from obstore.store import S3Store

        super().__init__((HOST, 0), _Forwarder)
        self.target, self.requests, self.fault = target, [], lambda request: None
        self.endpoint, self.url = f"http://{HOST}:{self.server_port}", f"s3://{BUCKET}/{(prefix := uuid.uuid4().hex)}"
        direct = {"endpoint": f"http://{HOST}:{target}", "client_options": {"allow_http": True}}
        self.store = S3Store(BUCKET, prefix=prefix, **direct, **CREDENTIALS)

    def handle_error(self, request, client_address):
        """A client that gives up is no fault."""

    def names(self, folder=None):
        return sorted(meta["path"] for meta in self.store.list(folder).collect())

    def read(self, key):
        return bytes(self.store.get(key).bytes())

    def zarr(self, name):
        """Zarr's own store of a folder."""
        import zarr

        config = {"config": self.store.config, "client_options": self.store.client_options}
        return zarr.storage.ObjectStore(type(self.store)(prefix=f"{self.store.prefix}/{name}", **config))


@pytest.fixture
def s3(minio, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with S3(minio) as proxy:
        for name, value in (CREDENTIALS | {"endpoint": proxy.endpoint, "allow_http": "true"}).items():
            monkeypatch.setenv(f"AWS_{name.upper()}", value)
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture
def no_drafts_left(tmp_path, monkeypatch):
    """The test's folder is the working one, and the temporary one too."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    assert not list(tmp_path.glob("*.partial"))


def pytest_terminal_summary(terminalreporter):
    if count := sum("minio" in str(report.longrepr) for report in terminalreporter.stats.get("skipped", ())):
        terminalreporter.line(f"{count} tests were skipped, since minio is not on the PATH; see docs/contributing.md")
