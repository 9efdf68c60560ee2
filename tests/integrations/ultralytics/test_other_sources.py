"""Through the changed line: an export's test split, and a dataset behind a signed URL."""

import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from prep.errors import PrepError
from tests.sources.support import voc, voc_object, write


def test_an_exports_test_split_is_scored(small_model, usual, tmp_path):
    from prep.integrations.ultralytics import YOLO

    files = {}
    for split, count in (("train", 1), ("valid", 2), ("test", 3)):
        for number in range(count):
            files |= {f"{split}/{number}.jpg": None, f"{split}/{number}.xml": voc(voc_object())}
    source, model = str(write(tmp_path / "export", files)), YOLO(small_model())
    scores = model.val(data=source, split="test", **usual)
    assert scores.nt_per_class.sum() == 3


def test_a_signature_reaches_no_file_of_a_run(small_model, usual, folder, tmp_path, monkeypatch):
    from prep.integrations.ultralytics import YOLO

    # Ultralytics downloads into the working folder, and unpacks beside the checkout.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ultralytics.data.utils.DATASETS_DIR", tmp_path / "datasets")
    served = tmp_path / "served"
    shutil.make_archive(served / "signed", "zip", folder.parent, folder.name)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        try:
            with pytest.raises(PrepError, match="has a query") as raised:
                YOLO(small_model()).train(data=f"{root}/shards?sig=hunter2", **usual)
            model = YOLO(small_model())
            model.train(data=f"{root}/signed.zip?sig=hunter2", epochs=1, **usual)
        finally:
            server.shutdown()
    assert "hunter2" not in str(raised.value)
    files = [file for file in model.trainer.save_dir.rglob("*") if file.is_file()]
    assert {"args.yaml", "last.pt"} <= {file.name for file in files}
    assert [file.name for file in files if b"hunter2" in file.read_bytes()] == []
