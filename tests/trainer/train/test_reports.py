"""A rolling window deletes epochs on the word of these reports."""

from unittest import mock

import pytest

from prep.errors import PrepError, StoreError
from prep.loader import ShardLoader
from prep.status import reporter
from prep.status.reporter import Reporter
from prep.store import open_store
from tests.loader.servers import folder_server
from tests.support import wait_for
from tests.trainer.builders import before_step, metrics_of, report_of
from trainer.train import artifacts


def test_a_report_follows_position_waiting_checkpoints_and_the_end(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(reporter, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(reporter, "_NOTICEABLE_WAIT", 0.0)
    data, manifest = tmp_path / "data", tiny()

    def comes_to(*expected):
        def shown():
            report = report_of(data)
            return report.state, report.epoch, report.samples, report.checkpoint_epoch

        return wait_for(lambda: shown() == expected, 20)

    options = {"name": "../猫", "epochs": 2, "world_size": 4, "warn": pytest.fail}
    with Reporter(open_store(data), manifest, **options) as reporting:
        assert report_of(data).name == "../猫"
        reporting.moved(1, 3)
        assert comes_to("training", 1, 3, None)
        reporting.saved(1, 3)
        with reporting.waiting():
            assert comes_to("waiting", 1, 3, 1)
        reporting.saved(2)
    assert comes_to("finished", 1, 5, 2)


def test_a_checkpoint_that_was_not_stored_is_not_reported(tiny, run, tmp_path):
    tiny(epochs=2, train_samples=2, evicting=True)
    write = artifacts.write_checkpoint

    def disk_fills(store, key, checkpoint):
        if checkpoint.training and checkpoint.training["position"]["epoch"] == 2:
            raise StoreError("The disk is full.")
        write(store, key, checkpoint)

    with mock.patch.object(artifacts, "write_checkpoint", disk_fills), pytest.raises(StoreError):
        run()
    stopped = report_of(tmp_path / "data")
    assert (stopped.state, stopped.checkpoint_epoch) == ("stopped", 1)

    for file in (tmp_path / "data/status/trainers").iterdir():
        file.unlink()
    at_reading, iterate = [], ShardLoader.__iter__

    def watched(loader):
        at_reading.append(report_of(tmp_path / "data"))
        return iterate(loader)

    with mock.patch.object(ShardLoader, "__iter__", watched):
        run(resume=True)
    assert (at_reading[0].name, at_reading[0].checkpoint_epoch) == (stopped.name, 1)
    assert report_of(tmp_path / "data").state == "finished"


def test_a_restart_before_any_checkpoint_keeps_its_name_and_another_machine_does_not_share_it(
    tiny, run, tmp_path
):
    tiny()

    def name_of_a_start():
        with before_step(0, mock.Mock(side_effect=MemoryError)), pytest.raises(MemoryError):
            run()
        return metrics_of(tmp_path / "out")["name"]

    first = name_of_a_start()
    assert name_of_a_start() == first == report_of(tmp_path / "data").name
    assert report_of(tmp_path / "data").checkpoint_epoch is None
    (tmp_path / "out").rename(tmp_path / "elsewhere")
    assert name_of_a_start() != first


def test_a_trainer_that_cannot_report_trains_all_the_same(tiny, run, tmp_path, capsys):
    tiny(train_samples=2)
    with folder_server(tmp_path / "data") as url:
        run(data=url)
    assert len(metrics_of(tmp_path / "out")["history"]) == 1
    printed = capsys.readouterr().err
    assert printed.count("status will not show it") == 1
    assert printed.count("waited for data") == 1


def test_but_not_on_a_dataset_that_evicts(tiny, run, tmp_path):
    tiny(evicting=True)
    asked = []
    with (
        folder_server(tmp_path / "data", lambda path, _: asked.append(path)) as url,
        pytest.raises(PrepError, match=r"cannot report.*right to write to status/"),
    ):
        run(data=url)
    assert not [path for path in asked if path.startswith("/train/")]


def test_nor_on_one_that_would_wait_for_its_reports_for_ever(tiny, tmp_path):
    manifest, warnings = tiny(epochs=2, ahead=0), []
    options = {"name": "reader", "epochs": 2, "world_size": 1, "warn": warnings.append}
    (tmp_path / "data/train/epoch-0000/index.json").write_text("{}")
    with folder_server(tmp_path / "data") as url:
        with pytest.raises(PrepError, match=r"rolling window.*cannot report"):
            Reporter(open_store(url), manifest, **options).start()
        (tmp_path / "data/train/epoch-0001/index.json").write_text("{}")
        with Reporter(open_store(url), manifest, **options):  # every epoch is made by now
            assert len(warnings) == 1


def test_a_resume_cannot_let_go_of_epochs_that_its_checkpoint_needs(tiny, run, tmp_path):
    tiny(epochs=4, mosaic_until=3, train_samples=2, evicting=True)
    with before_step(1, mock.Mock(side_effect=MemoryError)), pytest.raises(MemoryError):
        run()
    with pytest.raises(PrepError, match="--epochs 2 would read other stored epochs"):
        run({"epochs": 2}, resume=True)
    assert report_of(tmp_path / "data").epochs == 4
