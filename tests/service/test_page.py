"""What the page shows, in headless Chromium."""

import json
import shlex
import tarfile
import time
from urllib.parse import quote

import pytest
from PIL import Image
from playwright.sync_api import expect

import prep
from benchmarks.service_data import stand_in_manifest
from prep.shards.layout import MANIFEST, ShardId
from prep.status.heartbeat import Failure, Heartbeat, write_failure, write_heartbeat
from prep.status.window import write_eviction
from prep.store import open_store
from tests.service.support import (
    IMAGE_TAG,
    ODD_NAME,
    SCRIPT,
    edit_manifest,
    get,
    report_trainer,
    serving,
)
from tests.shapes import write_source

# How many of the grid's pixels have the colour of a state.
PIXELS = """(state) => {
  const canvas = document.querySelector("#grid canvas");
  const hex = getComputedStyle(canvas).getPropertyValue(`--${state}`).slice(1);
  const wanted = hex.match(/../g).map((pair) => parseInt(pair, 16));
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let count = 0;
  for (let at = 0; at < data.length; at += 4) count += wanted.every((v, i) => data[at + i] === v);
  return count;
}"""


def test_the_gallery_draws_the_labels_that_the_tar_holds(root, client, page):
    with tarfile.open(root / "demo/train/epoch-0002/shard-00000.tar") as tar:
        labels = json.load(tar.extractfile("train-0002-00000013.json"))
    page.goto(f"{client.base_url}/#demo")
    expect(page.locator(".sample")).to_have_count(12)
    page.get_by_role("spinbutton").fill("2")
    page.get_by_label("Later samples").click()
    page.get_by_label("train-0002-00000013").click()
    expect(page.locator("#viewer image")).to_be_visible()

    def drawn(tag, *attributes):
        read = "(found, names) => found.map((each) => names.map((n) => each.getAttribute(n)))"
        values = page.locator(f"#viewer {tag}").evaluate_all(read, attributes)
        return [float(number) for row in values for text in row for number in text.split()]

    boxes = [v for x, y, right, low in labels["boxes"] for v in (x, y, right - x, low - y)]
    outlines = [value for parts in labels["polygons"] for part in parts for value in part]
    points = [v for each in labels["keypoints"] for x, y, seen in each if seen for v in (x, y)]
    assert min(len(boxes), len(outlines), len(points)) > 0
    assert drawn("rect", "x", "y", "width", "height") == pytest.approx(boxes)
    assert drawn("polygon", "points") == outlines
    assert drawn("circle", "cx", "cy") == points
    expect(page.locator("#viewer ul.mono li")).to_have_text(labels["sources"])
    width = """async (element) => {
      const image = Object.assign(new Image(), { src: element.getAttribute("href") });
      return image.decode().then(() => image.naturalWidth);
    }"""
    assert page.locator("#viewer image").evaluate(width) == 128


def test_names_that_are_markup_stay_text(root, client, page):
    edit_manifest(root / ODD_NAME, epochs=2)
    write_failure(open_store(root / ODD_NAME), Failure(cause=SCRIPT))
    report_trainer(root / ODD_NAME, IMAGE_TAG)
    page.goto(f"{client.base_url}/#{quote(ODD_NAME, safe='')}")
    expect(page.locator("#heading h1")).to_have_text(ODD_NAME)
    expect(page.locator("#classes .name")).to_have_text([SCRIPT, "<script>"])
    expect(page.locator("#notice")).to_contain_text(f"The run failed. {SCRIPT}")
    expect(page.locator("#trainers td").first).to_have_text(IMAGE_TAG)
    page.locator("summary", has_text="duplicate label").click()
    expect(page.locator("#problems")).to_contain_text(f"labels/train/{IMAGE_TAG}.txt")
    page.locator(".sample").first.click()
    expect(page.locator("#viewer")).to_contain_text(f"images/train/{IMAGE_TAG}.jpg")
    expect(page.locator("#viewer")).to_contain_text(SCRIPT)
    assert (page.locator("script").count(), page.locator("img, i").count()) == (1, 0)


def test_it_asks_for_the_token_and_then_works_with_it(made, page):
    with serving(made, token="the token") as client:
        page.goto(f"{client.base_url}/#demo")
        for token, outcome in [("a guess", "#refused"), ("the token", "#dataset")]:
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator(outcome)).to_be_visible()
        page.reload()
        expect(page.locator(".sample")).to_have_count(12)
        assert "token" not in page.url


def test_it_follows_a_window_and_outlasts_the_stores_absence(root, client, page, tmp_path):
    demo = root / "demo"
    edit_manifest(demo, epochs=5, ahead=1, evicting=True)
    write_eviction(open_store(demo), 0)
    report_trainer(demo, "crashed", checkpoint_epoch=1, time=time.time() - 600)
    page.goto(f"{client.base_url}/#demo")
    expect(page.locator("#heading .pill")).to_have_text("stalled")
    expect(page.locator("#figures")).to_contain_text("2 of 5 epochs ready, 1 evicted")
    expect(page.locator("#notice")).to_contain_text("crashed is silent. It holds epochs from 1")
    expect(page.get_by_label("train-0001-00000000")).to_be_visible()
    # 4 shards are evicted, 9 are done, and 8 are to come.
    evicted, done, pending = (page.evaluate(PIXELS, s) for s in ("evicted", "done", "pending"))
    assert (done / evicted, pending / evicted) == pytest.approx((9 / 4, 8 / 4), rel=0.05)

    root.rename(tmp_path / "away")
    expect(page.locator("#trouble")).to_contain_text("There is no folder")
    write_heartbeat(open_store(tmp_path / "away/demo"), Heartbeat(samples_per_second=64))
    (tmp_path / "away").rename(root)
    expect(page.locator("#heading .pill")).to_have_text("running")
    expect(page.locator("#trouble")).to_be_hidden()
    expect(page.locator(".figure strong").nth(1)).to_have_text("64")
    expect(page.locator(".figure strong").nth(2)).to_have_text("4 s")


def test_a_replaying_trainer_and_a_live_runs_loss_are_shown_at_a_typed_address(root, client, page):
    demo = (root / "demo").rename(root / "50% a+b&c")
    (demo / "val/shard-00000.tar").unlink()
    write_heartbeat(open_store(demo), Heartbeat(samples_per_second=64))
    report_trainer(demo, "long", epoch=7, epochs=30)
    assert get(client, f"/{quote(demo.name)}/trainers")["trainers"][0]["stored_epoch"] == 1
    page.goto(f"{client.base_url}/#{demo.name}")
    expect(page.locator("#heading .pill")).to_have_text("running")
    expect(page.locator("#notice")).to_contain_text("1 shard went missing")
    assert page.evaluate(PIXELS, "trainer") > 0


def test_an_empty_root_offers_a_command_that_a_shell_reads_rightly(tmp_path, page):
    root = tmp_path / "Ann's  shards $1"
    root.mkdir()
    with serving(root) as client:
        page.goto(f"{client.base_url}/")
        expect(page.locator("#first-command")).to_be_visible()
        words = shlex.split(page.locator("#first-command").inner_text())
    assert words[-2:] == ["--out", str(root / "demo")]


def test_one_missing_shard_among_100_000_can_be_seen_and_reached(tmp_path, page):
    store = open_store(tmp_path / "big")
    store.write(MANIFEST, stand_in_manifest(epochs=400, shards_per_epoch=250).to_bytes())
    store.write(ShardId("train", 321, 123).index, b"")
    with serving(tmp_path) as client:
        page.goto(f"{client.base_url}/")
        expect(page.locator("#figures")).to_contain_text("of 100,000 shards")
        assert page.evaluate(PIXELS, "missing") >= 25
        assert page.locator("*").count() < 1000
        page.get_by_role("button", name="Zoom").click()
        page.get_by_role("button", name="Next missing").click()
        expect(page.locator("#shard")).to_contain_text("Epoch 321, shard 123missing")
        assert page.evaluate(PIXELS, "missing") >= 100
        page.locator("#grid").press("ArrowRight")
        expect(page.locator("#shard")).to_contain_text("Epoch 322, shard 123pending")


def test_box_sizes_are_drawn_with_wide_boxes_right_of_tall_ones(tmp_path, page):
    source = write_source(tmp_path / "source", count=4, val=0)
    for number in range(4):
        Image.new("RGB", (96, 96)).save(source.parent / f"images/train/{number}.jpg")
        sides = ".75 .05" if number else ".05 .75"
        (source.parent / f"labels/train/{number}.txt").write_text(f"0 .5 .5 {sides}\n")
    prep.run(source, tmp_path / "out", epochs=1, imgsz=64, workers=0)
    with serving(tmp_path / "out") as client:
        page.goto(f"{client.base_url}/")
        cells = page.locator("#box-sizes .cell")
        expect(cells).to_have_text(
            [
                "1 box, 2.83–4 px wide and 45.3–64 px high",
                "3 boxes, 45.3–64 px wide and 2.83–4 px high",
            ]
        )
        tall, wide = (cell.bounding_box() for cell in cells.all())
    assert wide["x"] - tall["x"] == pytest.approx(wide["y"] - tall["y"], abs=1)
    assert wide["x"] > tall["x"]


@pytest.mark.parametrize("width", [320, 390])
def test_nothing_is_off_a_phones_screen(root, client, page, width):
    def past_the_edge(selector):
        find = """(all) => all.filter((each) => each.getBoundingClientRect().right > innerWidth)
          .map((each) => each.outerHTML.slice(0, 80))"""
        return page.locator(selector).evaluate_all(find)

    edit_manifest(root / "demo", epochs=300, ahead=1, evicting=True)
    write_eviction(open_store(root / "demo"), 0)
    (root / "demo/val/shard-00000.tar").unlink()
    report_trainer(root / "demo", "yolo11n-with-a-long-name-on-node-17/runs/train-12")
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(f"{client.base_url}/#demo")
    expect(page.locator(".sample")).to_have_count(12)
    expect(page.locator("#trainers")).to_contain_text("25.0%")
    assert past_the_edge("main *") == []
    assert page.evaluate("document.documentElement.scrollWidth") == width
    page.locator(".sample").first.click()
    expect(page.locator("#viewer image")).to_be_visible()
    assert past_the_edge("#viewer *") == []
