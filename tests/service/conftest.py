import shutil

import numpy as np
import pytest
import yaml
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import prep
from service import cache
from tests.service.support import IMAGE_TAG, ODD_NAME, SCRIPT, SMALL, serving
from tests.support import require

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"),
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MILLISECONDS = 60_000


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """A root of real runs, never to be changed: `demo`, and one whose every name is markup."""
    root, source = tmp_path_factory.mktemp("root"), tmp_path_factory.mktemp("source")
    prep.run("demo", root / "demo", epochs=3, **SMALL)
    for kind in ("images", "labels"):
        (source / kind / "train").mkdir(parents=True)
    for number, stem in enumerate([IMAGE_TAG, "b", "c"]):
        pixels = np.full((96, 128, 3), 60 * number, np.uint8)
        Image.fromarray(pixels).save(source / f"images/train/{stem}.jpg")
        rows = "0 .5 .5 .6 .6\n1 .4 .4 .5 .5\n" * (2 if stem == IMAGE_TAG else 1)
        (source / f"labels/train/{stem}.txt").write_text(rows)
    description = {"train": "images/train", "names": [SCRIPT, "<script>"]}
    (source / "data.yaml").write_text(yaml.safe_dump(description))
    prep.run(source, root / ODD_NAME, epochs=1, lossless=True, **SMALL)
    return root


@pytest.fixture
def root(made, tmp_path):
    """A copy of `made` that a test may change."""
    return shutil.copytree(made, tmp_path / "root")


@pytest.fixture
def uncached(monkeypatch):
    """Every request reads the store, so a test need not wait for its changes to show."""
    monkeypatch.setattr(cache, "EXPIRY_SECONDS", 0)


@pytest.fixture
def client(root, uncached):
    with serving(root) as client:
        yield client


@pytest.fixture(params=["folder", "bucket"])
def anywhere(request, tmp_path):
    """An empty root of each kind."""
    if request.param == "bucket":
        return f"{request.getfixturevalue('bucket')}/datasets"
    (tmp_path / "datasets").mkdir()
    return str(tmp_path / "datasets")


@pytest.fixture(scope="module")
def browser():
    """Lasts a module: while Playwright is open, no other test could run an event loop."""
    program = shutil.which("chromium")
    require(program, "needs `chromium` on the PATH")
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A tab that must raise no error, run no injected script, and ask no other host."""
    faults, urls = [], []
    with browser.new_context(viewport={"width": 1360, "height": 1000}) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: urls.append(request.url))
        yield page
        assert page.evaluate("window.injected") is None
    assert faults == []
    assert all(url.startswith(("http://127.0.0.1:", "blob:", "data:")) for url in urls)
