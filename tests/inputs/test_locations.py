from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pandas as pd
import pytest

from manyfit.errors import InputError
from manyfit.inputs import locations
from manyfit.inputs.labeled_table import read_labeled_table
from manyfit.inputs.tables import open_table

QUERY = "signature=secret%2Fvalue%3D&name=a.json"
FRAME = pd.DataFrame({"a": [0.5, 1.5, 2.5] * 3, "y": [None, *range(8)]})


@pytest.fixture(scope="module")
def server_address(tmp_path_factory):
    """A loopback server that requires the exact `QUERY`, or a password."""
    directory = tmp_path_factory.mktemp("served")
    FRAME.to_csv(directory / "t.csv.gz", index=False)
    FRAME.to_excel(directory / "t.xlsx", index=False)
    for name in ("t.parquet", "ranges.parquet", "download"):
        FRAME.to_parquet(directory / name)
    (directory / "damaged.parquet").write_text("not Parquet")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, _, query = self.path[1:].partition("?")
            has_password = (
                self.headers["Authorization"] == f"Basic {b64encode(b'me:secret').decode()}"
            )
            if not (query == QUERY or has_password):
                return self.send_error(403)
            if not (directory / name).is_file():
                return self.send_error(404)
            data, status = (directory / name).read_bytes(), 200
            if name == "ranges.parquet" and (byte_range := self.headers["Range"]):
                first, last = map(int, byte_range.removeprefix("bytes=").split("-"))
                data, status = data[first : last + 1], 206
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


URL_TEMPLATES = [f"http://{{}}/{{}}?{QUERY}", "http://me:secret@{}/{}"]


@pytest.mark.parametrize("template", URL_TEMPLATES)
@pytest.mark.parametrize("name", ["t.csv.gz", "t.xlsx", "t.parquet", "download"])
def test_a_url_is_read_and_its_credentials_are_not_kept(server_address, template, name):
    table = read_labeled_table(template.format(server_address, name), "y")
    assert (table.name, table.y.tolist()) == (name, list(range(8)))
    assert f"http://{server_address}/{name}: 1 row has no target" in table.warnings[0]
    assert "secret" not in repr(table)


def test_a_large_resource_is_read_by_range_requests(server_address, monkeypatch):
    monkeypatch.setattr(locations, "MAX_DOWNLOAD_BYTES", 0)
    reader = open_table(URL_TEMPLATES[0].format(server_address, "ranges.parquet"))
    assert reader.read()["a"].tolist() == FRAME.a.tolist()
    assert "secret" not in repr(reader.parts)


@pytest.mark.parametrize("template", [*URL_TEMPLATES, "http://{}/{}?signature=old-secret"])
@pytest.mark.parametrize(
    "name", ["absent.csv", "absent.parquet", "damaged.parquet", "t.zip", "t.xlsx"]
)
def test_no_error_in_the_chain_contains_credentials(server_address, template, name):
    with pytest.raises(InputError, match=f"http://{server_address}/{name}: ") as raised:
        read_labeled_table(template.format(server_address, name), "no such target")
    error = raised.value
    while error:
        assert "secret" not in repr(error)
        error = error.__cause__ or error.__context__
