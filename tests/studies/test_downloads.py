"""Downloads, against a server on loopback."""

import hashlib
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import pytest

from evenhand.core.exceptions import InputError
from evenhand.core.studies.sources import Source, locate_source

TABLE = b"a,b\n" + b"1,2\n" * 1000


class TableRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path == "/not_found":
            return self.send_error(404)
        body = TABLE
        if self.path == "/archive.zip":
            buffer = BytesIO()
            with zipfile.ZipFile(buffer, "w") as archive:
                archive.writestr("inner/table.csv", TABLE)
            body = buffer.getvalue()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if self.path == "/truncated" else body)
        return None

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.delenv("EVENHAND_DATA", raising=False)
    monkeypatch.setenv("EVENHAND_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), TableRequestHandler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def make_source(server, route, **overrides):
    url = f"http://127.0.0.1:{server.server_port}/{route}"
    return replace(Source("toy/table.csv", url, hashlib.sha256(TABLE).hexdigest()), **overrides)


@pytest.mark.parametrize(
    ("route", "member"), [("table.csv", None), ("archive.zip", "inner/table.csv")]
)
def test_download_is_cached(server, route, member):
    for _ in range(2):
        assert locate_source(make_source(server, route, member=member)).read_bytes() == TABLE
    assert len(server.requests) == 1


def test_corrupt_cache_is_downloaded_again(server):
    locate_source(make_source(server, "table.csv")).write_bytes(b"damaged")
    assert locate_source(make_source(server, "table.csv")).read_bytes() == TABLE


@pytest.mark.parametrize(
    ("route", "overrides", "cause"),
    [
        ("table.csv", {"sha256": "0" * 64}, "SHA256"),
        ("archive.zip", {"member": "inner/table.csv", "sha256": "0" * 64}, "SHA256"),
        ("table.csv", {"member": "inner/table.csv"}, "not a zip file"),
        ("truncated", {}, "IncompleteRead"),
        ("not_found", {}, "404"),
    ],
)
def test_failed_download_leaves_no_file_and_gives_advice(server, tmp_path, route, overrides, cause):
    with pytest.raises(
        InputError, match=f"{cause}.*DIRECTORY/toy/table.csv.*EVENHAND_DATA=DIRECTORY"
    ):
        locate_source(make_source(server, route, **overrides))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_connection_error_gives_advice(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(
        InputError, match=r"Could not download.*Save http.* as DIRECTORY/toy/table.csv"
    ):
        locate_source(make_source(server, "table.csv"))


def test_data_variable_disables_downloads(server, tmp_path, monkeypatch):
    monkeypatch.setenv("EVENHAND_DATA", str(tmp_path))
    with pytest.raises(InputError, match="lacks toy/table"):
        locate_source(make_source(server, "table.csv"))
    assert server.requests == []
