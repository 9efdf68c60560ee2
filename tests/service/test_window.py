"""A rolling window's evictions and its trainers, in `prep status`, the API and the metrics."""

import json
import shutil
import subprocess
import time

from prep.status.window import write_eviction
from prep.store import open_store
from tests.service.support import edit_manifest, get, report_trainer, scrape, serving
from tests.support import PREP, prep_command, wait_for


def test_a_run_that_waits_for_its_trainer_is_running_and_its_evictions_are_no_loss(
    bucket, uncached
):
    url, flags = f"{bucket}/run", ["--workers=0", "--imgsz=128", "--shard-size=32"]
    command = [PREP, "run", "--src=demo", f"--out={url}", "--epochs=4", "--ahead=1", "--evict"]

    def epochs():
        return [epoch["state"] for epoch in get(service, "/run/epochs")["epochs"]]

    with serving(bucket) as service, subprocess.Popen(command + flags) as run:
        try:
            wait_for(lambda: get(service, "")["datasets"] and epochs()[:2] == ["done", "done"])
            report_trainer(url, "a", epoch=1, epochs=4, checkpoint_epoch=1)
            wait_for(lambda: epochs() == ["evicted", "done", "done", "pending"])
            waiting = get(service, "/run")
            assert (waiting["state"], waiting["shards_missing"]) == ("running", 0)
            assert (waiting["ahead"], waiting["evicting"]) == (1, True)
            report_trainer(url, "a", epoch=2, epochs=4, checkpoint_epoch=2)
            assert run.wait(120) == 0
        finally:
            run.kill()
        assert epochs() == ["evicted", "evicted", "done", "done"]
        ended = get(service, "/run")
    counts = {"epochs_done": 2, "epochs_evicted": 2, "shards_done": 9, "shards_evicted": 8}
    expected = counts | {"state": "complete", "samples_done": 288, "samples_evicted": 256}
    assert ended.items() >= expected.items()
    assert json.loads(prep_command("status", url, "--json").stdout).items() >= expected.items()


def test_an_evicted_epoch_is_evicted_everywhere_even_while_its_files_are_going(root, client):
    for epoch in (0, 1, 99):  # the last is not planned
        write_eviction(open_store(root / "demo"), epoch)
    shutil.rmtree(root / "demo/train/epoch-0000")
    (root / "demo/train/epoch-0001/shard-00000.tar").unlink()

    dataset = get(client, "/demo")
    assert (dataset["state"], dataset["shards_missing"]) == ("complete", 0)
    assert get(client, "/demo/shards", state="evicted")["total"] == 8
    assert [e["epoch"] for e in get(client, "/demo/epochs", state="evicted")["epochs"]] == [0, 1]
    first_row = get(client, "/demo/grid")["rows"][0]
    assert (first_row["epochs"], first_row["runs"]) == (2, [["evicted", 4]])
    assert "--restore" in get(client, "/demo/epochs/1/ready", 409, timeout=3600)["detail"]
    assert "--restore" in get(client, "/demo/samples/train-0001-00000100", 404)["detail"]
    series = scrape(client)
    gauges = ("epochs_evicted", "shards_evicted", "shards_done", "shards_missing")
    assert [series[f"prep_dataset_{name}", "demo"] for name in gauges] == [2, 8, 5, 0]
    assert "Epochs   1 of 3, 2 evicted" in prep_command("status", root / "demo").stdout

    (root / "demo/train/epoch-0002/shard-00000.tar").unlink()  # a loss is still a loss
    dataset = get(client, "/demo")
    assert (dataset["state"], dataset["shards_missing"]) == ("stalled", 1)


def test_silent_trainers_are_named_with_the_epochs_that_they_hold(root, client):
    demo, long_ago = root / "demo", time.time() - 600
    report_trainer(demo, "at work", epoch=2, checkpoint_epoch=2)
    report_trainer(demo, "crashed", checkpoint_epoch=1, time=long_ago)
    report_trainer(demo, "finished", state="finished", time=long_ago)
    report_trainer(demo, "replaying", epoch=2, epochs=6, checkpoint_epoch=2)

    def trainers():
        found = get(client, "/demo/trainers")["trainers"]
        return {each["name"]: (each["silent"], each["holds_from_epoch"]) for each in found}

    assert trainers()["crashed"] == (True, None)  # nothing is evicted, so nothing is held
    edit_manifest(demo, ahead=1, evicting=True)
    assert trainers() == {
        "at work": (False, 2),
        "crashed": (True, 1),
        "finished": (False, None),
        "replaying": (False, 0),
    }
    assert scrape(client)["prep_trainer_holds_from_epoch", "demo", "crashed"] == 1
    [line] = [s for s in prep_command("status", demo).stdout.splitlines() if ": silent" in s]
    assert "crashed: silent for 0:10:" in line
    assert "holds epochs from 1" in line
    assert "prep release" in line
