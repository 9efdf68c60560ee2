"""Real `prep run` processes, watched through the service, on a folder and on MinIO."""

import contextlib
import json
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import prep
from prep.sources.builtin.demo import demo_folder
from prep.status import heartbeat
from prep.store import open_store
from tests.service.support import SMALL, get, serving
from tests.support import PREP, prep_command, wait_for

EPOCHS = 6
SHARDS = 4 * EPOCHS + 1
SHARED_WITH_THE_COMMAND = (
    *("state", "cause", "epochs_done", "epochs_total", "shards_done", "shards_total"),
    *(
        "shards_missing",
        "samples_done",
        "samples_total",
        "bytes",
        "url",
        "dataset_id",
        "names",
        "settings",
    ),
)


@pytest.fixture
def service(anywhere, uncached):
    with serving(anywhere) as client:
        yield client


@contextlib.contextmanager
def paused_run(out):
    """A run that is frozen just after its first shard, so that no test races it."""
    flags = ["--workers=0", "--imgsz=128", "--shard-size=32", f"--epochs={EPOCHS}"]
    command = [PREP, "run", "--src=demo", f"--out={out}", *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
        try:
            store = open_store(out)
            wait_for(
                lambda: any(entry.key.endswith(".index.json") for entry in store.walk("train"))
            )
            run.send_signal(signal.SIGSTOP)
            yield run
        finally:
            run.kill()


def assert_agrees_with_the_command(body):
    printed = json.loads(prep_command("status", body["url"], "--json").stdout)
    for field in SHARED_WITH_THE_COMMAND:
        assert body[field] == printed[field], field


def test_a_run_is_watched_from_running_to_complete(anywhere, service):
    assert get(service, "")["datasets"] == []
    last_epoch = f"/run/epochs/{EPOCHS - 1}/ready"
    with paused_run(f"{anywhere}/run") as run, ThreadPoolExecutor() as pool:
        running = get(service, "/run")
        assert (running["state"], running["shards_total"]) == ("running", SHARDS)
        assert 0 < running["shards_done"] < SHARDS
        assert running["samples_per_second"] is not None
        assert "running" in get(service, last_epoch, 408, timeout=0.1)["detail"]
        pending = get(service, "/run/shards", state="pending")
        # A write that was under way when the run froze may have landed in between.
        assert SHARDS - running["shards_done"] - pending["total"] in (0, 1)
        assert {(shard["bytes"], shard["sha256"]) for shard in pending["shards"]} == {(None, None)}

        waiting = pool.submit(get, service, last_epoch, timeout=110)
        run.send_signal(signal.SIGCONT)
        assert (waiting.result()["state"], waiting.result()["samples_done"]) == ("done", 128)
        assert run.wait() == 0

    complete = get(service, "/run")
    assert (complete["state"], complete["shards_done"]) == ("complete", SHARDS)
    assert complete["samples_done"] == 128 * EPOCHS + 32
    files = open_store(f"{anywhere}/run").walk()
    assert complete["bytes"] == sum(entry.size for entry in files if entry.key.endswith(".tar"))
    assert (complete["samples_per_second"], complete["seconds_left"]) == (None, None)
    assert_agrees_with_the_command(complete)


def test_a_killed_run_turns_stalled(anywhere, service, monkeypatch):
    with paused_run(f"{anywhere}/run") as run:
        run.kill()
    assert get(service, "/run")["state"] == "running"  # its last heartbeat is still fresh
    monkeypatch.setattr(heartbeat, "FRESH_SECONDS", 1)
    wait_for(lambda: get(service, "/run")["state"] == "stalled")
    stalled = get(service, "/run")
    assert 0 < stalled["shards_done"] < SHARDS
    assert (stalled["cause"], stalled["seconds_left"], stalled["shards_missing"]) == (None, None, 0)


def test_a_failed_run_shows_its_cause(anywhere, service, tmp_path):
    source = shutil.copytree(demo_folder(), tmp_path / "source")
    prep.run(source, f"{anywhere}/run", epochs=1, **SMALL)
    lost = min(path for path in source.rglob("*.jpg") if "train" in str(path.relative_to(source)))
    lost.unlink()
    with pytest.raises(prep.PrepError) as failure:
        prep.run(source, f"{anywhere}/run", epochs=2, frozen=True, **SMALL)

    failed = get(service, "/run")
    assert (failed["state"], failed["cause"]) == ("failed", str(failure.value))
    assert lost.name in failed["cause"]
    assert_agrees_with_the_command(failed)
    # A scheduler is told at once, and an epoch that was done before stays ready.
    assert lost.name in get(service, "/run/epochs/1/ready", 409, timeout=3600)["detail"]
    assert get(service, "/run/epochs/0/ready")["state"] == "done"


def test_a_deleted_shard_is_noticed_and_so_is_its_return(anywhere):
    prep.run("demo", f"{anywhere}/run", epochs=2, **SMALL)
    store, tar = open_store(f"{anywhere}/run"), "train/epoch-0001/shard-00002"
    with serving(anywhere) as service:  # with its real timers
        before = get(service, "/run/shards", epoch=1)["shards"][2]
        assert get(service, "/run/samples/train-0001-00000064")["width"] == 128
        store.delete([f"{tar}.tar"])
        wait_for(lambda: get(service, "/run")["state"] == "stalled")

        dataset = get(service, "/run")
        assert [dataset[key] for key in ("shards_done", "shards_missing", "epochs_done")] == [
            8,
            1,
            1,
        ]
        assert_agrees_with_the_command(dataset)
        [missing] = get(service, "/run/shards", state="missing")["shards"]
        assert missing["url"] == store.locate(f"{tar}.tar")
        assert [epoch["state"] for epoch in get(service, "/run/epochs")["epochs"]] == [
            "done",
            "partial",
        ]
        get(service, "/run/samples/train-0001-00000064", 404)

        prep.run("demo", f"{anywhere}/run", epochs=2, **SMALL)
        wait_for(lambda: get(service, "/run")["state"] == "complete")
        assert get(service, "/run/shards", epoch=1)["shards"][2] == before
