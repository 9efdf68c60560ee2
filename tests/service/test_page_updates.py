"""The page's updates leave the user alone, and outlast the service and the store."""

import shutil
import signal
import threading

import pytest
from playwright.sync_api import expect

from prep.status.heartbeat import Failure, Heartbeat, write_failure, write_heartbeat
from prep.store import open_store
from tests.proxy import faulty_proxy
from tests.service.support import (
    edit_manifest,
    report_problems,
    report_trainer,
    serving,
    serving_process,
)


def start_a_run(folder):
    edit_manifest(folder, epochs=5)
    write_heartbeat(open_store(folder), Heartbeat(samples_per_second=64))


def test_an_update_keeps_the_focus_and_what_is_being_typed(root, client, page):
    def make_progress(epoch, shown):
        shutil.copytree(root / "demo/train/epoch-0000", root / f"demo/train/epoch-000{epoch}")
        write_heartbeat(open_store(root / "demo"), Heartbeat(samples_per_second=64))
        expect(link).to_contain_text(shown)

    start_a_run(root / "demo")
    page.goto(f"{client.base_url}/")
    link = page.get_by_role("link", name="demo")
    expect(link).to_contain_text("61%")
    link.focus()
    shutil.copytree(root / "demo/val", root / "copy/val")  # a new link, before the focused one
    shutil.copy(root / "demo/manifest.json", root / "copy")
    make_progress(3, "80%")
    expect(page.get_by_role("link", name="copy")).to_be_visible()
    expect(link).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#grid")).to_be_focused()

    page.get_by_role("spinbutton").fill("2")
    make_progress(4, "complete")
    expect(page.get_by_role("spinbutton")).to_have_value("2")


def test_enter_on_a_dataset_keeps_the_focus(root, client, page):
    page.goto(f"{client.base_url}/")
    link = page.get_by_role("link", name="demo")
    link.press("Enter")
    expect(page.locator("#heading h1")).to_have_text("demo")
    expect(link).to_be_focused()


def test_a_chosen_dataset_is_shown_from_its_top(root, client, page):
    start_a_run(shutil.copytree(root / "demo", root / "broken"))
    (root / "broken/status/heartbeat.json").unlink()
    write_failure(open_store(root / "broken"), Failure(cause="The disk is full."))
    page.set_viewport_size({"width": 1360, "height": 600})
    page.goto(f"{client.base_url}/#demo")
    expect(page.locator(".sample")).to_have_count(12)
    page.locator("#settings").scroll_into_view_if_needed()
    page.get_by_role("link", name="broken").click()
    expect(page.get_by_text("The disk is full.")).to_be_in_viewport()


@pytest.mark.parametrize("panel", ["gallery", "problems"])
def test_what_was_asked_of_a_stopped_service_arrives_once_it_is_back(root, page, panel):
    report_problems(root / "demo", "clipped", listed=3, count=3)
    with serving(root) as client:
        page.goto(f"{client.base_url}/#demo")
        expect(page.locator(".sample")).to_have_count(12)
        expect(page.locator("summary")).to_be_visible()
    (page.get_by_label("Later samples") if panel == "gallery" else page.locator("summary")).click()
    expect(page.locator("#trouble")).to_contain_text("The service does not answer.")
    with serving(root, client.base_url.port):
        arrived = "[aria-label=train-0000-00000012] image" if panel == "gallery" else "li .mono"
        expect(page.locator(f"#{panel} {arrived}").first).to_be_visible()
        expect(page.get_by_text("Trying again")).to_have_count(0)


def test_a_hung_service_gets_a_warning_that_stays_in_view(root, page):
    start_a_run(root / "demo")
    with serving_process(root) as (process, address):
        page.goto(f"{address}/#demo")
        expect(page.locator(".sample")).to_have_count(12)
        process.send_signal(signal.SIGSTOP)
        expect(page.locator("#trouble")).to_contain_text("The service does not answer. This is how")
        page.locator("#settings").scroll_into_view_if_needed()
        expect(page.locator("#heading")).not_to_be_in_viewport()
        expect(page.locator("#trouble")).to_be_in_viewport(ratio=1)
        process.send_signal(signal.SIGCONT)
        expect(page.locator("#trouble")).to_be_hidden()


@pytest.mark.parametrize(
    ("fault", "warning"), [("refuses", "Check that the store is up"), ("hangs", "for its store")]
)
def test_a_bucket_that_fails_is_named_and_followed_again(
    made, bucket, s3_server, page, monkeypatch, fault, warning
):
    store, healthy = open_store(f"{bucket}/demo"), threading.Event()
    for entry in open_store(made / "demo").walk():
        store.write(entry.key, (made / "demo" / entry.key).read_bytes())

    def fault_for(_):
        if fault == "hangs":
            healthy.wait()
        return None if healthy.is_set() else "reset"

    healthy.set()
    with faulty_proxy(s3_server, fault_for) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy)
        with serving(bucket) as client:
            page.goto(f"{client.base_url}/#demo")
            expect(page.locator(".sample")).to_have_count(12)
            healthy.clear()
            try:
                expect(page.locator("#trouble")).to_contain_text(warning)
                expect(page.locator(".sample")).to_have_count(12)
                page.get_by_label("Later samples").click()
            finally:
                healthy.set()
            report_trainer(store.url, "afterwards")
            expect(page.locator("#trainers")).to_contain_text("afterwards")
            expect(page.locator("[aria-label=train-0000-00000012] image")).to_be_visible()
            expect(page.locator("#trouble")).to_be_hidden()


def test_a_blank_token_gets_a_message(made, page):
    with serving(made, token="the token") as client:
        page.goto(f"{client.base_url}/#demo")
        page.get_by_label("Token").fill("  ")
        page.keyboard.press("Enter")
        expect(page.locator("#sign-in [role=alert]")).to_have_text("Enter the token first.")


def test_an_open_sample_makes_way_for_the_sign_in_form_and_comes_back(made, page):
    with serving(made) as client:
        page.goto(f"{client.base_url}/#demo")
        page.get_by_label("train-0000-00000003").click()
        expect(page.locator("#viewer image")).to_be_visible()
    with serving(made, client.base_url.port, token="the token"):
        expect(page.get_by_label("Token")).to_be_focused()
        expect(page.locator("#viewer")).to_be_hidden()
        page.keyboard.type("the token\n")
        expect(page.locator("#viewer image")).to_be_visible()
        expect(page.locator("#viewer h2")).to_have_text("train-0000-00000003")
