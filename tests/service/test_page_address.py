"""The page's address holds what is on show, and the gallery agrees with it."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from prep.status.window import evict
from prep.store import open_store
from tests.service.support import ODD_NAME, damage_sample, edit_manifest, report_problems, serving
from tests.support import prep_command


@pytest.fixture(scope="module")
def unchanging(made):
    with serving(made) as client:
        yield str(client.base_url)


def expect_gallery(page, first_key, count=12):
    expect(page.locator(".sample").first).to_have_attribute("aria-label", first_key)
    expect(page.locator(".sample")).to_have_count(count)


def choose_shard(page, epoch, number, columns=4, rows=4):
    """Clicks the middle of a cell, in a grid whose last column is val."""
    canvas = page.locator("#grid canvas")
    expect(page.locator(".sample").first).to_be_visible()
    box = canvas.bounding_box()
    x = 46 + (box["width"] - 48) * (epoch + 0.5) / columns
    canvas.click(position={"x": x, "y": 14 + (box["height"] - 38) * (number + 0.5) / rows})


def test_an_address_opens_the_same_shard_page_and_sample_for_someone_else(unchanging, page):
    page.goto(f"{unchanging}/#demo")
    choose_shard(page, 2, 1)
    expect_gallery(page, "train-0002-00000032")
    page.get_by_label("Later samples").click()
    expect_gallery(page, "train-0002-00000044")
    of_page = page.url
    page.get_by_label("train-0002-00000047").click()
    expect(page.locator("#viewer")).to_be_visible()
    of_sample = page.url

    for address, is_open in ((of_page, False), (of_sample, True)):
        page.goto("about:blank")
        page.goto(address)
        expect_gallery(page, "train-0002-00000044")
        expect(page.locator("#shard")).to_contain_text("Epoch 2, shard 1")
        expect(page.locator("#viewer")).to_be_visible(visible=is_open)
    page.reload()
    expect(page.locator("#viewer h2")).to_have_text("train-0002-00000047")
    page.keyboard.press("Escape")
    expect(page).to_have_url(of_page)


def test_back_and_forward_retrace_each_step(unchanging, page):
    page.goto(f"{unchanging}/")
    expect(page.locator("#heading h1")).to_have_text(ODD_NAME)
    page.get_by_role("link", name="demo").click()
    expect_gallery(page, "train-0000-00000000")
    page.get_by_label("Later samples").click()
    page.get_by_label("train-0000-00000013").click()
    expect(page.locator("#viewer")).to_be_visible()

    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()
    expect_gallery(page, "train-0000-00000012")
    page.go_back()
    expect_gallery(page, "train-0000-00000000")
    page.evaluate("history.go(2)")
    expect(page.locator("#viewer h2")).to_be_visible()
    page.evaluate("history.go(-3)")
    expect(page.locator("#heading h1")).to_have_text(ODD_NAME)
    expect(page.locator("#viewer")).to_be_hidden()


def test_quick_clicks_stop_at_the_last_page_and_the_shard_follows(unchanging, page):
    def click_later(times):
        """Clicks with no wait for an answer in between."""
        button = "document.querySelector('[aria-label=\"Later samples\"]')"
        page.evaluate(f"for (let n = 0; n < {times}; n++) {button}.click()")

    page.goto(f"{unchanging}/#demo")
    expect_gallery(page, "train-0000-00000000")
    page.get_by_label("Split").select_option("val")
    expect_gallery(page, "val-00000000")
    click_later(4)
    expect(page.locator("#sample-range")).to_have_text("24–31 of 32")
    page.get_by_label("Split").select_option("train")
    click_later(3)
    expect_gallery(page, "train-0000-00000032")
    expect(page.locator("#shard")).to_contain_text("Epoch 0, shard 1")


def test_an_address_past_the_end_shows_the_nearest_place_or_says_why_not(unchanging, page):
    page.goto(f"{unchanging}/#demo/epoch=99&shard=x&page=7")
    expect_gallery(page, "train-0002-00000024", 8)
    page.goto(f"{unchanging}/#demo/sample=train-0007-00000001")
    expect(page.locator("#viewer")).to_contain_text("has no sample 'train-0007-00000001'")
    page.goto(f"{unchanging}/#absent/sample=val-00000000")
    expect(page.locator("#trouble")).to_contain_text("There is no dataset 'absent'")
    expect(page.locator("#viewer")).to_be_hidden()


@pytest.mark.parametrize("fate", ["missing", "evicted"])
def test_samples_go_with_their_shard(root, client, page, fate):
    page.goto(f"{client.base_url}/#demo")
    choose_shard(page, 1, 2)
    expect_gallery(page, "train-0001-00000064")
    if fate == "missing":
        (root / "demo/train/epoch-0001/shard-00002.tar").unlink()
    else:
        evict(open_store(root / "demo"), 1)
    expect(page.locator("#shard .pill")).to_have_text(fate)
    expect(page.locator(".sample")).to_have_count(0)
    expect(page.locator("#gallery")).to_contain_text(fate)


def test_a_damaged_sample_spoils_one_picture_until_it_is_repaired(root, client, page):
    damage_sample(root / "demo", "train/epoch-0000/shard-00000.tar", "train-0000-00000003")
    page.goto(f"{client.base_url}/#demo")
    expect(page.locator("#gallery")).to_contain_text("--repair")
    expect(page.locator(".sample")).to_have_count(11)
    expect(page.get_by_label("train-0000-00000003")).to_have_text("damaged")
    prep_command("verify", root / "demo", "--repair", "--workers", 0)
    expect(page.locator(".sample")).to_have_count(12)
    expect(page.locator("#gallery .error")).to_have_count(0)


def test_next_missing_visits_every_missing_shard(root, client, page):
    edit_manifest(root / "demo", epochs=4)
    shutil.copytree(root / "demo/train/epoch-0002", root / "demo/train/epoch-0003")
    lost = [(0, 3), (1, 1), (1, 2), (2, 1), (2, 2)]  # side by side, both ways
    for epoch, number in lost:
        (root / f"demo/train/epoch-000{epoch}/shard-0000{number}.tar").unlink()
    page.goto(f"{client.base_url}/#demo")
    for epoch, number in [*lost, lost[0]]:
        page.get_by_role("button", name="Next missing").click()
        expect(page.locator("#shard")).to_contain_text(f"Epoch {epoch}, shard {number}missing")


def test_problems_are_titled_as_the_command_does_and_can_all_be_reached(root, client, page):
    report_problems(root / "demo", "clipped", listed=105, count=107)
    page.goto(f"{client.base_url}/#demo")
    expect(page.locator("summary")).to_have_text("107 × label past the image's edge (clipped)")
    page.locator("summary").click()
    files, seen = page.locator("#problems li .mono"), []
    for first in range(0, 105, 20):
        expect(files.first).to_have_text(f"{first}.txt")
        seen += files.all_inner_texts()
        page.get_by_label("Later problems").click(force=True)
    assert seen == [f"{number}.txt" for number in range(105)]
    page.reload()
    expect(page.locator("#problems")).to_contain_text(re.compile("101–105 of the 105 .*104.txt"))
