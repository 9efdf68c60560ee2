import functools
import http.server
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import prep
from prep.shards.manifest import read_manifest
from prep.status.trainers import read_trainer_reports
from prep.store import open_store


def interrupt_at(epoch):
    def interrupt(trainer):
        if trainer.epoch == epoch:
            raise KeyboardInterrupt

    return {"on_train_batch_end": interrupt}


def only_report(url):
    (report,) = read_trainer_reports(open_store(url))
    return report


def test_a_resume_goes_on_at_its_epoch_under_the_same_report(train, make_shards, tmp_path):
    url = make_shards(defer="flip")
    choices = {"epochs": 4, "replay": True, "fliplr": 0.9, "seed": 3, "val": False}
    train(data=shutil.copytree(url, tmp_path / "twin"), **choices)
    uninterrupted = [train.images(epoch) for epoch in range(4)]

    with pytest.raises(KeyboardInterrupt):
        train(data=url, callbacks=interrupt_at(2), **choices)
    stopped = only_report(url)
    assert (stopped.state, stopped.epoch, stopped.checkpoint_epoch) == ("stopped", 2, 2)

    moved = Path(shutil.move(train.model.trainer.save_dir, tmp_path / "elsewhere"))
    train(moved / "weights/last.pt", resume=True, save_dir=str(moved))
    assert list(train.epochs) == [2, 3]
    assert all(torch.equal(train.images(epoch), uninterrupted[epoch]) for epoch in (2, 3))
    finished = only_report(url)
    assert (finished.name, finished.state) == (stopped.name, "finished")
    assert (finished.epoch, finished.epochs, finished.samples) == (3, 4, 16)


def test_a_training_that_saves_nothing_reports_no_checkpoint(train, make_shards):
    url = make_shards()
    with pytest.raises(KeyboardInterrupt):
        train(data=url, save=False, val=False, callbacks=interrupt_at(1))
    report = only_report(url)
    assert (report.epoch, report.checkpoint_epoch) == (1, None)


def test_a_rolling_window_follows_the_training(train, sources, tmp_path):
    out, held = tmp_path / "window", []
    out.mkdir()

    def note_stored_epochs(trainer):
        held.append((trainer.epoch, {int(tar.parent.name[-4:]) for tar in out.glob("t*/*/*.tar")}))

    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(
            prep.run, sources["detect"], out, epochs=5, imgsz=64, workers=0, ahead=1, evict=True
        )
        try:
            train(data=str(out), val=False, callbacks={"on_train_epoch_end": note_stored_epochs})
        except BaseException:
            shutil.rmtree(out)  # or the run would wait for this trainer for ever
            raise
        run.result()
    assert [epoch for epoch, _ in held] == [0, 1, 2, 3, 4]
    assert all(epoch in stored and len(stored) <= 3 for epoch, stored in held)


def test_a_trainer_that_cannot_report_is_refused_by_a_window(train, make_shards):
    folder = make_shards(epochs=1)
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        store = open_store(folder)
        window = replace(read_manifest(store), ahead=1, evicting=True)
        store.write("manifest.json", window.to_bytes())
        try:
            with pytest.raises(prep.PrepError, match="cannot report"):
                train(data=f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()
    assert not train.epochs
