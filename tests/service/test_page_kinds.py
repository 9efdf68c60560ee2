"""The page says what kind of dataset it shows: a pack, tiles, oriented boxes, and their origin."""

import time

import numpy as np
import pytest
from playwright.sync_api import expect

import prep
from prep.status.heartbeat import Heartbeat, write_heartbeat
from prep.store import open_store
from tests.frames import rectangle, write_frames
from tests.service.support import get, report_trainer, serving
from tests.shapes import write_source


def fact(page, title):
    return page.locator(f"#about [data-key={title}]")


def test_a_pack_shows_its_origin_and_its_images_and_has_no_epochs(tmp_path, page):
    source, out, began = write_source(tmp_path / "Ann's pets"), tmp_path / "pack", time.time()
    options = {"settings": {"degrees": 10}, "rename_class": ["red=pink"], "imgsz": 64, "workers": 0}
    prep.run(source, out, defer="all", epochs=30, **options)
    report_trainer(out, "a", epoch=7, epochs=30, samples=6)
    with serving(out) as client:
        page.goto(f"{client.base_url}/")
        expect(fact(page, "Pack")).to_contain_text("Each image is stored once, at up to 64 px")
        expect(fact(page, "Pack")).to_contain_text("30 epochs by default")
        expect(fact(page, "Source")).to_contain_text("s pets/data.yaml' --rename-class red=pink")
        expect(fact(page, "Recipe").locator("code")).to_have_text(
            ["imgsz=64", "degrees=10", "defer=all"]
        )
        expect(page.locator("#settings .changed dt")).to_contain_text(["width", "degrees"])
        created = get(client, "/pack/origin")["created"]
        assert began - 2 <= created <= time.time()
        expect(fact(page, "Created")).to_contain_text(time.strftime("%Y", time.localtime(created)))
        expect(page.locator("#figures")).to_contain_text("15 of 15 images")
        expect(page.locator("#shard")).to_contain_text("Train, shard 0done12 images")
        expect(page.locator(".sample")).to_have_count(12)
        expect(page.get_by_role("spinbutton")).to_be_hidden()
        expect(page.locator("#trainers")).to_contain_text("Epoch 8/30")


def test_tiles_are_counted_apart_from_their_frames(tmp_path, page):
    # Tiles begin at 0, 80, 160 and 200. The first block is whole in two, and the second in none.
    blocks = [(82, 10, 98, 30), (100, 50, 230, 70)]
    source = write_frames(tmp_path / "source", blocks, (300, 100), [("train", 2)])
    out = tmp_path / "tiles"
    prep.run(source, out, tile=100, imgsz=128, defer="all", workers=0)
    with serving(out) as client:
        page.goto(f"{client.base_url}/")
        expect(fact(page, "Tiles")).to_contain_text("tiles of 100 px, which overlap by 20%")
        expect(page.locator("#splits")).to_contain_text("8 tiles, 10 boxes, from 2 frames with 4")
        expect(page.locator("#splits")).to_contain_text("2 objects whole in no tile")
        expect(page.locator("#classes-note")).to_have_text("objects in the train tiles")
        expect(page.locator("#gallery-title")).to_have_text("Tiles")
        page.locator(".sample").first.click()
        [named] = get(client, "/tiles/samples/train-0000-00000000")["sources"]
        frame, window = named.split("#xywh=")
        x = window.split(",")[0]
        expect(page.locator("#viewer ul.mono")).to_have_text(f"{frame} 100×100 at {x},0")

        for path in (out / "train/epoch-0000").iterdir():
            path.unlink()
        (out / "status/written.json").unlink()
        write_heartbeat(open_store(out), Heartbeat(samples_per_second=0))
        expect(page.locator("#notice")).to_have_text(
            "No shard yet. The frames are cut into tiles first."
        )


@pytest.mark.parametrize(("count", "captions"), [(3, 3), (41, 0)])
def test_oriented_boxes_are_drawn_turned_and_a_crowd_has_no_captions(
    tmp_path, page, count, captions
):
    source = write_frames(tmp_path / "source", [], (256, 256), [("train", 1)])
    turned = [rectangle(30 + n % 7 * 30, 30 + n // 7 * 30, 24, 8, 30) for n in range(count)]
    rows = [f"0 {' '.join(map(str, corners.ravel() / 256))}\n" for corners in turned]
    (source.parent / "labels/train/0.txt").write_text("".join(rows))
    prep.run(source, tmp_path / "out", defer="all", imgsz=256, workers=0)
    with serving(tmp_path / "out") as client:
        page.goto(f"{client.base_url}/#out/sample=train-0000-00000000")
        expect(fact(page, "Labels")).to_have_text("oriented boxes")
        expect(page.locator("#box-sizes-note")).to_contain_text("upright bounds")
        expect(page.locator("#viewer .oriented")).to_have_count(count)
        expect(page.locator("#viewer rect")).to_have_count(0)
        expect(page.locator("#viewer text")).to_have_count(captions)
        points = "(found) => found.map((each) => [...each.points].map(({ x, y }) => [x, y]))"
        drawn = np.array(page.locator("#viewer .oriented").evaluate_all(points))
    gaps = np.linalg.norm(drawn[:, :, None] - np.array(turned)[:, None], axis=-1)
    assert gaps.min(axis=1).max() < 0.1
