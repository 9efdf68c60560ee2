"""Figures are true now, and the same on the page, in the metrics and in `prep status`."""

import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import prep
from prep.cli.status import status
from prep.status import records, reporter
from prep.status.window import evict
from prep.store import open_store
from tests.service.support import SMALL, edit_manifest, get, report_trainer, scrape, serving
from tests.shapes import write_source
from tests.support import PREP, wait_for


@pytest.fixture
def printed(capsys):
    """What `prep status` prints of a dataset."""

    def print_status(folder, **options):
        capsys.readouterr()
        status(str(folder), **options)
        return capsys.readouterr().out

    return print_status


def test_a_trainer_that_waits_for_an_absent_epoch_has_no_speed(root, client, monkeypatch):
    pytest.importorskip("torch")
    from prep.integrations.reporting import ReportingLoader
    from prep.loader import ShardLoader

    def pace():
        series = scrape(client)
        gauges = ("samples_per_second", "waiting_ratio")
        return [series[f"prep_trainer_{name}", "demo", "a"] for name in gauges]

    monkeypatch.setattr(reporter, "BEAT_SECONDS", 0.05)
    absent = (root / "demo/train/epoch-0001").rename(root / "aside")
    with (
        ShardLoader(root / "demo", 32, timeout=100) as loader,
        ReportingLoader(loader, root / "demo", name="a") as reporting,
        ThreadPoolExecutor() as pool,
    ):
        for _ in reporting:
            time.sleep(0.05)
        wait_for(lambda: pace()[0] > 0)
        monkeypatch.setattr(records, "RATE_SECONDS", 0.5)
        loader.set_epoch(1)
        steps = pool.submit(list, reporting)
        try:
            wait_for(lambda: pace() == [0, pytest.approx(1, abs=0.05)], 20)
        finally:
            absent.rename(root / "demo/train/epoch-0001")
        assert len(steps.result()) == 4


def test_only_a_trainer_at_work_has_a_speed_and_epochs_count_from_one(root, client, page, printed):
    report_trainer(root / "demo", "killed", epoch=2, time=time.time() - 30)
    report_trainer(root / "demo", "live", epoch=0, time=time.time())
    page.goto(f"{client.base_url}/#demo")
    killed, live = (page.locator("#trainers tr", has_text=name) for name in ("killed", "live"))
    expect(killed.locator("td")).to_have_text(["killed", "overdue", "Epoch 3/3", "2", "–", "–"])
    report_trainer(root / "demo", "live", epoch=0)
    expect(live.locator("td")).to_have_text(["live", "training", "Epoch 1/3", "2", "71", "25.0%"])

    report_trainer(root / "demo", "live", epoch=0)
    assert [key[2] for key in scrape(client) if key[0].endswith("r_samples_per_second")] == ["live"]
    of_killed, of_live = printed(root / "demo").splitlines()[-2:]
    assert of_killed.endswith(", epoch 3/3")
    assert of_live.endswith(
        "live: training, epoch 1/3, 70 samples/s, 25% waiting in the last minute"
    )
    in_json = json.loads(printed(root / "demo", as_json=True))["trainers"]
    assert in_json == get(client, "/demo/trainers")["trainers"]
    assert [trainer["samples_per_second"] for trainer in in_json] == [0, 70.5]


def test_a_window_says_what_it_waits_for_and_ends_complete(tmp_path, uncached, page, printed):
    out, source = tmp_path / "root/run", write_source(tmp_path / "source")
    out.parent.mkdir()
    flags = ["--epochs=5", "--ahead=1", "--workers=0", "--imgsz=64"]
    with (
        serving(out.parent) as client,
        subprocess.Popen([PREP, "run", f"--src={source}", f"--out={out}", *flags]) as run,
    ):
        try:
            page.goto(f"{client.base_url}/#run")
            expect(page.locator("#notice")).to_contain_text("waiting for a trainer to report")
            expect(page.locator(".figure strong")).to_contain_text(["%", "–", "–", "KB"])
            assert "running: waiting for a trainer to report" in printed(out)
            assert "samples/s" not in printed(out)
            series = scrape(client)
            assert series["prep_dataset_waiting", "run"] == 1
            assert ("prep_dataset_time_left_seconds", "run") not in series

            report_trainer(out, "a", state="finished", epochs=2)
            assert run.wait(120) == 0
        finally:
            run.kill()
        expect(page.locator("#heading .pill")).to_have_text("complete")
        expect(page.locator("#notice")).to_contain_text("3 epochs were not needed")
        assert "not made" in get(client, "/run/epochs/4/ready", 409, timeout=3600)["detail"]


def test_a_finished_window_is_stalled_only_by_another_trainer_or_a_loss(root, client, printed):
    demo = root / "demo"
    edit_manifest(demo, epochs=5, ahead=1)
    assert get(client, "/demo")["state"] == "stalled"
    report_trainer(demo, "a", state="finished")
    assert get(client, "/demo")["state"] == "complete"
    assert "complete: every trainer has finished, without 2 of the epochs" in printed(demo)
    report_trainer(demo, "b", state="stopped")
    assert get(client, "/demo")["state"] == "stalled"
    report_trainer(demo, "b", state="finished")
    (demo / "val/shard-00000.tar").unlink()
    assert get(client, "/demo")["state"] == "stalled"


@pytest.mark.parametrize(("folder", "shards"), [("train/epoch-0002", 4), ("val", 1)])
def test_a_deleted_epoch_is_missing_and_not_pending(root, client, printed, folder, shards):
    edit_manifest(root / "demo", epochs=4)
    shutil.rmtree(root / "demo" / folder)
    totals = [get(client, "/demo/shards", state=state)["total"] for state in ("missing", "pending")]
    assert totals == [shards, 4]
    assert f", {shards} missing" in printed(root / "demo")


def test_an_epoch_that_is_to_be_restored_is_not_missing(root, monkeypatch):
    evict(open_store(root / "demo"), 0)
    assert prep.open(root / "demo").status().shards_missing == 0
    monkeypatch.setattr("prep.engine.run.tasks.render", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        prep.run("demo", root / "demo", epochs=3, restore=True, **SMALL)
    found = prep.open(root / "demo").status()
    assert (found.epochs_done, found.epochs_evicted, found.shards_missing) == (2, 0, 0)
