import http.server
import io
import threading
import zipfile

import pytest

from prep.errors import PrepError
from tests.sources.support import ROW, picture, read

# As in the published archive: no YAML, an image with no label, and a label with no image.
MEMBERS = {
    "coco128/LICENSE": b"",
    "coco128/images/train2017/1.jpg": picture(),
    "coco128/images/train2017/2.jpg": picture(shade=90),
    "coco128/labels/train2017/1.txt": "79 0.5 0.5 0.2 0.2",
    "coco128/labels/train2017/3.txt": ROW,
}


def archive(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped:
        for name, content in members.items():
            zipped.writestr(name, content)
    return file.getvalue()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.body = 0, 200, archive(MEMBERS)
        server.url = f"http://127.0.0.1:{server.server_port}/coco128.zip"
        monkeypatch.setenv("PREP_COCO128_URL", server.url)
        monkeypatch.setenv("PREP_DATA_DIR", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_coco128_is_downloaded_once_and_read_with_cocos_names(server, tmp_path):
    first, second = read("coco128"), read("coco128")
    assert server.requests == 1
    assert first.fingerprint == second.fingerprint
    assert first.catalog.roots == (str(tmp_path / "data/coco128"),)
    assert first.counts == {"train": (2, 1), "val": (2, 1)}
    assert (first.classes, len(first.catalog.names)) == (["toothbrush"], 80)


def test_the_names_are_those_of_the_real_dataset(real_data, request):
    expected = read(real_data("coco128") / "coco128.yaml").catalog.names
    request.getfixturevalue("server")
    assert read("coco128").catalog.names == expected


@pytest.mark.parametrize(
    ("status", "body"),
    [
        pytest.param(404, b"", id="not found"),
        pytest.param(200, b"<html>Log in</html>", id="a page"),
        pytest.param(200, archive(MEMBERS)[:-300], id="cut"),
        pytest.param(200, archive({"other/images/a.jpg": b""}), id="other data"),
        pytest.param(200, archive(MEMBERS | {"coco128/../../out": b""}), id="a path that escapes"),
    ],
)
def test_a_failed_download_says_what_to_do_and_leaves_nothing(server, tmp_path, status, body):
    server.status, server.body = status, body
    with pytest.raises(PrepError) as error:
        read("coco128")
    for fact in (server.url, str(tmp_path / "data/coco128"), "--src demo"):
        assert fact in str(error.value)
    assert list(tmp_path.rglob("*")) == [tmp_path / "data"]
