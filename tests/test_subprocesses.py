import sys

from prep.engine.executors.processes import ProcessExecutor


def test_a_path_object_in_the_search_path_stops_no_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    with ProcessExecutor(1) as executor:
        assert list(executor.map(abs, [-3])) == [3]
