"""What a new user meets on the page: scrolling, the viewer, settings, trainers and a mix."""

import contextlib
import itertools
import json
import math
import re
import time

import pytest
import yaml
from playwright.sync_api import expect

import prep
from prep.errors import StoppedError
from prep.status.reporter import Reporter
from prep.store import open_store
from tests.service.support import SMALL, edit_manifest, get, report_trainer, serving
from tests.shapes import write_source
from tests.support import prep_command

PHONE = {"width": 375, "height": 700}
BOUNDS = "all => all.map((each) => each.getBoundingClientRect().toJSON())"


def test_groups_of_problems_open_apart_and_an_address_scrolls_to_what_it_names(root, client, page):
    [path] = root.glob("demo/catalog/*/report.json")
    causes = ["clipped"] * 45 + ["train-val-overlap"] * 30
    problems = [{"cause": cause, "message": "why", "file": "a.txt"} for cause in causes]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"problems": problems}))
    page.set_viewport_size(PHONE)
    page.goto(f"{client.base_url}/#demo")
    first, second = page.locator("summary").first, page.locator("summary").last
    first.click()
    expect(page.locator("#problems li")).to_have_count(20)
    second.click()
    expect(page.locator("#problems li")).to_have_count(40)
    expect(second).to_be_in_viewport()
    page.get_by_label("Later problems").last.click()
    shared = page.url
    page.goto("about:blank")
    page.goto(shared)
    expect(page.locator("#problems li")).to_have_count(30)
    expect(second).to_be_in_viewport()
    page.get_by_label("Later samples").click()
    page.reload()
    expect(page.locator(".sample")).to_have_count(12)
    expect(page.get_by_label("train-0000-00000012")).to_be_in_viewport()


def test_the_viewer_steps_through_an_epoch_and_its_captions_fit_a_phone(root, client, page):
    edit_manifest(
        root / "demo", names=[f"a long name for class {n}" for n in range(5)] + ["W" * 80]
    )
    page.set_viewport_size(PHONE)
    page.goto(f"{client.base_url}/#demo/sample=train-0001-00000030")
    for position in (31, 32):  # the second is in the next shard
        page.get_by_label("Next sample").click()
        expect(page.locator("#viewer h2")).to_have_text(f"train-0001-{position:08d}")
        captions = page.locator("#viewer text")
        objects = get(client, f"/demo/samples/train-0001-{position:08d}")["boxes"]
        expect(captions).to_have_count(len(objects))
        [picture] = page.locator("#viewer image").evaluate_all(BOUNDS)
        for caption in captions.evaluate_all(BOUNDS):
            assert caption["height"] >= 11
            assert picture["left"] <= caption["left"] < caption["right"] <= picture["right"]
            assert caption["bottom"] <= picture["bottom"] + 1
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#viewer h2")).to_have_text("train-0001-00000031")
    page.goto(f"{client.base_url}/#demo/sample=val-00000031")
    expect(page.get_by_label("Next sample")).to_be_disabled()


def test_no_two_of_eighty_classes_have_nearly_the_same_colour(root, client, page):
    edit_manifest(root / "demo", names=list(map(str, range(80))), class_counts=[1] * 80)
    page.goto(f"{client.base_url}/#demo")
    bars = page.locator("#classes .bar")
    expect(bars).to_have_count(80)
    painted = bars.evaluate_all("all => all.map((e) => getComputedStyle(e, '::before').background)")
    colours = [json.loads(f"[{text.partition('(')[2].partition(')')[0]}]") for text in painted]
    assert min(math.dist(a, b) for a, b in itertools.combinations(colours, 2)) > 20


def test_each_image_in_both_splits_is_counted_and_only_given_settings_are_changed(tmp_path, page):
    source = write_source(tmp_path / "source")
    source.write_text(yaml.safe_dump(yaml.safe_load(source.read_text()) | {"val": "images/train"}))
    prep.run(source, tmp_path / "out", epochs=1, recipe="ultralytics", lossless=True, **SMALL)
    with serving(tmp_path / "out") as client:
        page.goto(f"{client.base_url}/")
        expect(page.locator("#about code")).to_have_text(
            ["imgsz=128", "lossless=true", "shard_size=32"]
        )
        changed = page.locator("#settings .changed dt").all_inner_texts()
        assert sorted(changed) == ["height", "quality", "shard_size", "width"]
        page.get_by_text("12 × image in both train and val").click()
        expect(page.locator("[data-key=train-val-overlap] li")).to_have_count(12)


def test_a_trainer_that_failed_says_why_and_one_that_was_stopped_stays_so(root, client, page):
    demo = root / "demo"
    endings = {"broken": ValueError("no https://me:secret@host"), "ended": StoppedError("SIGTERM")}
    for name, error in (endings | {"interrupted": KeyboardInterrupt()}).items():
        options = {"name": name, "epochs": 3, "world_size": 1, "warn": pytest.fail}
        with (
            contextlib.suppress(type(error)),
            Reporter(open_store(demo), prep.open(demo).manifest, **options),
        ):
            raise error
    report_trainer(demo, "yesterday", state="stopped", time=time.time() - 86_400)
    page.goto(f"{client.base_url}/#demo")
    expect(page.locator("#trainers .pill")).to_have_text(["failed", *["stopped"] * 3])
    expect(page.locator("#notice")).to_have_text("broken failed. ValueError: no https://***@host")
    expect(page.locator("#trainers-card")).to_contain_text("last minute")


def test_a_mix_shows_its_sources_ignore_regions_and_near_duplicates(tmp_path, page):
    shapes = write_source(tmp_path / "shapes")  # whose val pictures are like its train ones
    mix = tmp_path / "mix.yaml"
    mix.write_text(
        yaml.safe_dump({"sources": [{"src": str(shapes), "weight": 8}, {"src": "demo"}]})
    )
    prep_command("pack", mix, "--out", tmp_path / "out", "--workers", 0, "--imgsz", 64)
    with serving(tmp_path / "out") as client:
        page.goto(f"{client.base_url}/#out/sample=val-00000000")
        rows = page.locator("#mix dd")
        expect(rows.first).to_contain_text("12 train, 3 val · weight 8 · 43%")
        expect(rows.first).to_contain_text("Does not label circle, square")
        expect(rows.last).to_contain_text("128 train, 32 val · weight 1 · 57%")
        expect(page.locator("#classes")).to_contain_text("circle77 + 12 ignored")
        names = get(client, "/out")["names"]
        ignored = [names[n] for n in get(client, "/out/samples/val-00000000")["ignore"]["classes"]]
        expect(page.locator("#viewer li.ignore")).to_have_text([f"{name} × 1" for name in ignored])
        expect(page.locator("#viewer g.ignore")).to_have_text([f"{n}, ignored" for n in ignored])
        page.goto(f"{client.base_url}/#out/problem=near-duplicate")
        group = page.locator("[data-key=near-duplicate]")
        expect(group).to_contain_text(re.compile(r"val/0.jpg.*train/\d+.jpg"))
        expect(group.locator("img")).not_to_have_js_property("naturalWidth", 0)
