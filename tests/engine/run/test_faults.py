"""Every fault ends in the bytes of an undisturbed run, at once or after the same command again."""

import itertools
import random
import shutil
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import prep
from prep.engine.run import claim
from prep.errors import PrepError
from prep.events import Listener
from prep.render import picture
from prep.shards import writer
from prep.shards.manifest import read_manifest
from prep.shards.verify import verify
from prep.store import open_store
from prep.store.folder import FolderStore
from tests.engine.conftest import LONG, SMALL
from tests.engine.processes import HUNG_SECONDS, await_shards, run_arguments, shards_in, started
from tests.proxy import faulty_proxy
from tests.shapes import shard_files
from tests.support import PREP, prep_command, require, wait_for


def faults_in(url):
    store = open_store(url)
    return verify(store, read_manifest(store, checked=True), Listener())[1]


def test_a_driver_killed_at_random_moments(run, source, out, long_run):
    moments = random.Random(0)
    for _ in range(4):
        with started(run_arguments(source, out, LONG, "--workers", 0)) as process:
            await_shards(process, out, shards_in(out) + 1)
            time.sleep(moments.uniform(0, 0.02))
            process.kill()
        visible = {key: data for key, data in shard_files(out).items() if "/." not in key}
        assert visible.items() < long_run.items()
    run(LONG)
    assert shard_files(out) == long_run


class Killed(BaseException):
    pass


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_run_stopped_before_any_one_of_its_writes(run, out, expected, monkeypatch, overwrite):
    first_epoch = {k: v for k, v in expected.items() if not k.startswith("train") or "-0000/" in k}
    monkeypatch.setattr(
        "prep.engine.versions.remove._QUIET_SECONDS", 0
    )  # or each stale heartbeat is waited out
    for allowed in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        if overwrite:
            run(1, seed=9)
        changes = itertools.count()

        def mortal(method, allowed=allowed, changes=changes):
            def call(*arguments):
                if next(changes) >= allowed:
                    raise Killed
                return method(*arguments)

            return call

        with monkeypatch.context() as patch:
            for name in ("write", "create", "delete"):
                patch.setattr(FolderStore, name, mortal(getattr(FolderStore, name)))
            try:
                run(1, overwrite=overwrite)
                break
            except Killed:
                pass
        run(1, overwrite=overwrite)
        assert (shard_files(out), faults_in(out)) == (first_epoch, [])
    assert allowed > 15


def test_a_faulty_network_and_a_30_second_outage(source, bucket, s3_server, expected, monkeypatch):
    pytest.importorskip("torch")
    from prep.loader import ShardLoader

    kinds = itertools.cycle(["busy", "reset", "lost", "cut", "stall"])
    requests, injected, lock, outage_ends = itertools.count(1), Counter(), threading.Lock(), []

    def fault_for(path):
        # The outage comes while the one is writing and the other reading.
        is_time = "epoch-0004/shard-00001.tar" in path and wait_for(lambda: trained)
        with lock:
            if is_time and not outage_ends:
                outage_ends.append(time.monotonic() + 30)
            if outage_ends and time.monotonic() < outage_ends[0]:
                injected["outage"] += 1
                return "reset"
            fault = next(kinds) if next(requests) % 10 == 0 else None
            if "epoch-0000/shard-00002.index" in path and not injected["hang"]:
                fault = "hang"
            injected[fault] += 1
            return fault

    def train():
        loader = ShardLoader(f"{bucket}/out", batch_size=4)
        for epoch in range(6):
            loader.set_epoch(epoch)
            for batch in loader:
                trained.extend(batch.keys)

    trained = []
    with faulty_proxy(s3_server, fault_for) as endpoint, ThreadPoolExecutor(1) as thread:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        training = thread.submit(train)
        prep.run(source, f"{bucket}/out", epochs=6, **SMALL)
        training.result(timeout=HUNG_SECONDS)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    assert set(injected) == {None, "busy", "reset", "lost", "cut", "stall", "hang", "outage"}
    assert trained == [f"train-{e:04d}-{p:08d}" for e in range(6) for p in range(12)]
    assert {key: open_store(f"{bucket}/out").read(key) for key in expected} == expected
    assert faults_in(f"{bucket}/out") == []


FILLING_DISK = """
mount -t tmpfs -o size="$3" small "$1"
disk=$1; kept=$2; shift 3
(until [ -d "$disk/out/train/epoch-0004" ]; do sleep 0.01; done
 cat /dev/zero > "$disk/other") 2>&- &
"$@" && exit 1
wait; rm "$disk/other"; echo "there is room again" >&2
"$@" && cp -r "$disk/out" "$kept"
"""


def test_a_disk_that_fills_up(source, out, tmp_path, long_run):
    probe = shutil.which("unshare") and subprocess.run(["unshare", "-rm", "true"]).returncode == 0
    require(probe, "needs `unshare`, to mount a small disk")
    disk = tmp_path / "disk"
    disk.mkdir()
    command = [PREP, *run_arguments(source, disk / "out", LONG, "--workers", 0)]
    size = str(2 * sum(map(len, long_run.values())))
    result = subprocess.run(
        ["unshare", "-rm", "sh", "-c", FILLING_DISK, "sh", disk, out, size, *command],
        capture_output=True,
        text=True,
        timeout=HUNG_SECONDS,
    )
    assert result.returncode == 0, result.stderr
    last_words = result.stderr.partition("there is room again")[0].splitlines()[-1]
    assert "No space left on device. Free some space" in last_words
    assert shard_files(out) == long_run


class Meddler(Listener):
    """Acts once, after the scan and before any shard."""

    def __init__(self, act):
        self.act = act

    def begin(self, activity, *_):
        if activity == "Rendering":
            self.act()


@pytest.mark.parametrize("how", ["changed", "gone"])
def test_a_source_image_that_changes_during_a_run(run, source, out, expected, how):
    image = source / "images/train/7.jpg"
    original, other = image.read_bytes(), (source / "images/train/5.jpg").read_bytes()
    meddler = Meddler(image.unlink if how == "gone" else lambda: image.write_bytes(other))
    with pytest.raises(PrepError, match=f"7.jpg has {how} since the scan"):
        run(_listener=meddler)
    status = prep.open(out).status()
    assert (status.state, "7.jpg" in status.cause) == ("failed", True)
    image.write_bytes(original)
    run()
    assert shard_files(out) == expected


def test_what_a_writer_killed_during_the_run_leaves_is_removed(run, out, expected):
    def leave_a_draft():
        (out / "val").mkdir()
        (out / "val/.shard-00000.tar.0123456789ab.draft").write_bytes(b"half a shard")

    run(_listener=Meddler(leave_a_draft))
    assert shard_files(out) == expected


def test_two_equal_runs_at_once(source, out, long_run):
    arguments = run_arguments(source, out, LONG, "--workers", 0)
    with started(arguments) as first, started(arguments) as second:
        said = [process.communicate(timeout=HUNG_SECONDS)[1] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), said
    assert shard_files(out) == long_run


def test_of_two_different_runs_that_start_together_the_second_is_refused(
    run, out, expected, monkeypatch
):
    write_catalog = claim.write_catalog

    def lose_the_race(*arguments):
        monkeypatch.undo()
        run()
        write_catalog(*arguments)

    monkeypatch.setattr(claim, "write_catalog", lose_the_race)
    with pytest.raises(PrepError, match="seed was 0 and is now 1"):
        run(seed=1)
    assert (shard_files(out), faults_in(out)) == (expected, [])


def test_a_run_that_is_overwritten_stops_and_spoils_nothing(run, out, expected):
    with pytest.raises(PrepError, match="Another run has overwritten"):
        run(epochs=9, seed=1, _listener=Meddler(lambda: run(overwrite=True, force=True)))
    assert (shard_files(out), faults_in(out)) == (expected, [])
    assert prep.open(out).status().state == "complete"


@pytest.mark.parametrize("lands", ["before the other's", "after it"])
def test_an_upload_that_outlasts_an_overwrite_is_never_adopted(
    run, out, expected, monkeypatch, lands
):
    create, late = FolderStore.create, []

    def overwritten_in_flight(store, key, data):
        if key.endswith(".tar") and not late:
            late.append(key)
            upload = Meddler(lambda: lands == "after it" or create(store, key, data))
            run(overwrite=True, force=True, _listener=upload)
            late.append("done")
        return create(store, key, data)

    monkeypatch.setattr(FolderStore, "create", overwritten_in_flight)
    monkeypatch.setattr(writer, "_SECONDS_FOR_ANOTHER_RUNS_INDEX", 0)
    with pytest.raises(PrepError, match="Another run has overwritten"):
        run(settings={"hsv_v": 0.9})  # the same labels, in other colours
    assert (shard_files(out), faults_in(out)) == (expected, [])


def test_a_rival_with_other_codecs_never_leaves_an_index_that_disagrees(run, out, monkeypatch):
    def rival():
        with monkeypatch.context() as patch:
            encode = picture.encode
            patch.setattr(picture, "encode", lambda planes, quality: encode(planes, quality - 9))
            run()
        theirs.update(shard_files(out))

    theirs = {}
    run(_listener=Meddler(rival))
    assert faults_in(out) == []
    assert {k: v for k, v in theirs.items() if k.endswith(".tar")}.items() < shard_files(
        out
    ).items()


def truncated(data):
    return data[: len(data) // 1024 * 512 or 9]


def flipped(data):
    spoilt = bytearray(data)
    spoilt[len(data) * 2 // 3] ^= 1
    return spoilt


def spoil(path, how):
    path.write_bytes(how(path.read_bytes())) if how else path.unlink()


def test_repair_makes_just_the_damaged_shards_again(run, out, expected):
    run()
    damaged = []
    for epoch, how in enumerate([truncated, flipped, None]):
        for name in ("shard-00000.tar", "shard-00001.index.json"):
            damaged.append(f"train/epoch-000{epoch}/{name}")
            spoil(out / damaged[-1], how)
        spoil(out / f"train/epoch-000{epoch + 3}/index.json", how)
    spoil(out / "val/shard-00000.tar", flipped)
    before = {path: path.stat().st_mtime_ns for path in out.rglob("*.tar")}
    said = prep_command("verify", out, ok=False).stderr
    assert all(key.partition(".")[0] in said for key in damaged)
    assert "damaged files: 10." in said
    prep_command("verify", out, "--repair", "--workers", 0)
    assert shard_files(out) == expected
    assert sum(path.stat().st_mtime_ns != stamp for path, stamp in before.items()) == 6


@pytest.mark.parametrize("how", [truncated, flipped, None])
@pytest.mark.parametrize("name", ["manifest.json", "catalog/*/train.npz", "catalog/*/catalog.json"])
def test_a_damaged_manifest_or_catalog_is_noticed_and_a_rerun_mends_it(
    run, out, expected, name, how
):
    run()
    [path] = out.glob(name)
    spoil(path, how)
    if name == "manifest.json":
        with pytest.raises(PrepError, match=name):
            faults_in(out)
    else:
        assert "catalog" in faults_in(out)[0].message
    run()
    assert (shard_files(out), faults_in(out)) == (expected, [])


def test_any_flipped_bit_of_a_manifest_is_noticed(run, out):
    sound = run(1).manifest
    data = (out / "manifest.json").read_bytes()
    for place in range(len(data)):
        spoilt = bytearray(data)
        spoilt[place] ^= 1
        (out / "manifest.json").write_bytes(spoilt)
        try:
            manifest = read_manifest(open_store(out), checked=True)
        except PrepError:
            continue
        assert manifest == sound, data[place - 20 : place + 20]
