"""Heartbeats and reports between machines whose clocks disagree, and on a store that throttles."""

import contextlib
import time

import pytest

import prep
from prep.status.heartbeat import Heartbeat, read_heartbeat, write_heartbeat
from prep.status.reporter import Reporter
from prep.status.trainers import read_trainer_reports
from prep.store import open_store
from tests.proxy import faulty_proxy


@pytest.fixture(params=["folder", "bucket"])
def store(request, tmp_path):
    return open_store(request.getfixturevalue("bucket") if request.param == "bucket" else tmp_path)


@contextlib.contextmanager
def clock_off_by(seconds):
    true_time = time.time
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: true_time() + seconds)
        yield


@pytest.mark.parametrize(("writer", "reader"), [(300, 0), (-300, 0), (0, 300), (0, -300)])
def test_a_heartbeat_ages_alike_on_any_two_clocks(store, writer, reader):
    with clock_off_by(writer):
        write_heartbeat(store, Heartbeat(samples_per_second=1, time=time.time()))
    with clock_off_by(reader):
        heartbeat = read_heartbeat(store)
        assert heartbeat.is_fresh(time.time())
        assert not heartbeat.is_fresh(time.time() + 30)


def test_the_last_report_gets_through_a_store_that_limits_writes_to_a_file(
    pack, bucket, s3_server, monkeypatch
):
    refusals, warnings = [], []
    with faulty_proxy(s3_server, lambda path: refusals.pop() if refusals else None) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        store, manifest = open_store(bucket), prep.open(pack).manifest
        with Reporter(store, manifest, name="a", epochs=6, world_size=1, warn=warnings.append):
            refusals += ["busy"] * 9  # more than one request's own retries
        assert [report.state for report in read_trainer_reports(store)] == ["finished"]
    assert warnings == []
