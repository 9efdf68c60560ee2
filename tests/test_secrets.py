"""No password or signature in a URL is shown or stored."""

import json
from pathlib import PurePosixPath, PureWindowsPath

import pytest

import prep
from prep.errors import PrepError, redact
from tests.service.support import serving
from tests.sources.support import coco, read, write

SECRET = "hunter2"
URLS = [
    f"https://me:{SECRET}@host.test/x/gone.jpg",
    f"https://me:{SECRET}{'x' * 80}@host.test/cut-short-in-messages.jpg",
    f"s3://KEY:a/{SECRET}@bucket/gone.jpg",
    f"https://{SECRET}@host.test/gone.jpg",
    f"https://host.test/my photos/gone.jpg?a=1&token={SECRET}",
    f"https://host.test/gone?{SECRET}",
    f"https://host.test/gone.jpg?disposition=inline; filename*=UTF-8''a.jpg&sig={SECRET}",
    f"https://host.test/gone.jpg#access_token={SECRET}",
    f"https://me:{SECRET}@host.test/images/found.jpg",
    f"https://host.test/images/signed.jpg?sig=a/{SECRET}",
]
REGION = {"x": 10, "y": 10, "width": 20, "height": 20, "rectanglelabels": ["cat"]}
RESULT = {"from_name": "label", "type": "rectanglelabels", "value": REGION}
TASK = {"annotations": [{"result": [RESULT]}]}
FILES = {
    "set.csv": "filename,xmin,ymin,xmax,ymax,class\n"
    + "".join(f"{url},1,1,50,50,cat\n" for url in URLS),
    "set.json": coco([{"image_id": 7}], [{"id": n, "file_name": u} for n, u in enumerate(URLS)]),
    "tasks.json": json.dumps([TASK | {"data": {"image": url}} for url in URLS]),
}
IMAGES = {"images/found.jpg": None, "images/signed.jpg": None}


@pytest.mark.parametrize("name", FILES)
def test_an_annotation_files_urls_reach_no_report_or_error(tmp_path, name):
    found = read(write(tmp_path / "with", IMAGES | {name: FILES[name]}) / name)
    assert found.catalog.train.paths == list(IMAGES)
    assert found.report["problem_counts"]["missing-image"] >= 4
    assert SECRET not in json.dumps(found.report) + found.notes
    with pytest.raises(PrepError, match=r"host\.test") as raised:
        read(write(tmp_path / "without", {name: FILES[name]}) / name)
    assert SECRET not in repr(raised.value)


def test_a_report_that_an_earlier_version_stored_is_shown_without_them(tmp_path):
    source = write(tmp_path / "source", IMAGES | {"set.csv": FILES["set.csv"]})
    out = tmp_path / "shards/set"
    prep.run(source, out, epochs=1, imgsz=32, workers=0, defer="all")
    assert not any(SECRET.encode() in file.read_bytes() for file in out.rglob("*.*"))
    (report,) = out.glob("catalog/*/report.json")
    report.write_text(report.read_text().replace("***", f"token={SECRET}"))
    with serving(out.parent) as client:
        served = client.get("/v1/datasets/set/report").text
    assert "host.test" in served
    assert SECRET not in served
    prep.run(out, tmp_path / "next", epochs=1, workers=0)
    (report,) = tmp_path.glob("next/catalog/*/report.json")
    assert SECRET not in report.read_text()


@pytest.mark.parametrize("kind", [PurePosixPath, PureWindowsPath])
def test_a_url_that_has_been_through_pathlib_is_hidden_too(kind):
    for url in [*URLS, f"https://me@mail.test:{SECRET}@host.test/set"]:
        assert SECRET not in redact(str(kind(url)))
    assert redact(path := str(kind("C:/photos/12:30@2x.jpg"))) == path


@pytest.mark.parametrize("root", ["http://127.0.0.1:9/set", "az://container/set"])
def test_a_signed_dataset_url_is_refused_for_what_it_is(root):
    with pytest.raises(PrepError, match="has a query") as raised:
        prep.open(f"{root}?sv=1&sig={SECRET}")
    assert root in str(raised.value)
    assert SECRET not in repr(raised.value)
