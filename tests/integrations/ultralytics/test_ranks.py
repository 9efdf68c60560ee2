"""Two real ranks, started by Ultralytics' own launcher.

Ultralytics runs DDP on accelerators only, so `OnCpu` swaps its device handling for gloo.
"""

import json
import sys
from unittest import mock

from prep.status.trainers import read_trainer_reports
from prep.store import open_store
from tests.trainer.builders import TORCHRUN

# A trial of the tuner is a process of its own, which needs the same swaps.
TRIAL = """
import pickle, sys
from ultralytics.engine import trainer
from prep.integrations.ultralytics import __main__, models

with open(sys.argv.pop(1), "rb") as swaps:
    models.ShardTrainer, trainer.generate_ddp_command = pickle.load(swaps)
__main__.main()
"""


def test_two_ranks_share_a_source_resume_and_validate_export_and_tune(
    sources, small_model, tmp_path, monkeypatch
):
    import cloudpickle
    from ultralytics.utils.dist import generate_ddp_command

    from prep.integrations.ultralytics import YOLO, ShardTrainer

    class OnCpu(ShardTrainer):
        def __init__(self, **arguments):
            from ultralytics.utils import RANK

            super().__init__(**arguments)
            self.world_size, self.ddp, self.rank, self.seen = 2, RANK == -1, RANK, {}

        def _setup_ddp(self):
            import torch
            from ultralytics.engine import validator

            torch.distributed.init_process_group("gloo")
            wrap, backend = torch.nn.parallel.DistributedDataParallel, validator.AutoBackend
            start = wrap.__init__
            wrap.__init__ = lambda self, model, device_ids, **rest: start(self, model, **rest)
            torch.cuda.current_device = lambda: 0
            validator.AutoBackend = lambda device, **rest: backend(device=self.device, **rest)

        def preprocess_batch(self, batch):
            self.seen.setdefault(self.epoch, []).extend(batch["im_file"])
            if (self.rank, self.epoch, bool(self.resume)) == (0, 1, True):
                print(self.train_loader.dataset.transforms)  # which only Ultralytics' dataset has
            return super().preprocess_batch(batch)

        def final_eval(self):
            super().final_eval()
            counts = self.validator.metrics.nt_per_class
            record = {
                "epochs": list(self.seen.values()),
                "loader": type(self.train_loader).__name__,
                "objects": None if counts is None else int(counts.sum()),
                "weights": sum(weight.sum().item() for weight in self.model.parameters()),
            }
            (tmp_path / f"rank-{self.rank}.json").write_text(json.dumps(record))

    def on_loopback(trainer):
        (_, _, launcher, *arguments), file = generate_ddp_command(trainer)
        assert launcher == "torch.distributed.run"
        return [*TORCHRUN, *arguments], file

    def records():
        return [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in (0, 1)]

    monkeypatch.setattr("ultralytics.engine.trainer.generate_ddp_command", on_loopback)
    metrics = YOLO(small_model("segment")).train(
        data=sources["segment"],
        trainer=OnCpu,
        epochs=3,
        imgsz=64,
        close_mosaic=2,
        batch=6,
        device="cpu",
        plots=False,
        save_period=1,
        project=str(tmp_path),
    )

    first, second = records()
    assert len(first["epochs"]) == 3
    for own, other in zip(first["epochs"], second["epochs"], strict=True):
        assert (len(own), len(other), len({*own, *other})) == (8, 8, 16)
    assert first["epochs"][0] != first["epochs"][1]
    assert first["weights"] == second["weights"]
    assert first["objects"] == 72
    assert metrics["val/seg_loss"] > 0

    model = YOLO(tmp_path / "train/weights/epoch0.pt")
    model.train(resume=True, trainer=OnCpu)
    for resumed, unbroken in zip(records(), (first, second), strict=True):
        assert resumed["epochs"][0] == unbroken["epochs"][1]
        assert (unbroken["loader"], resumed["loader"]) == ("ShardDataLoader", "InfiniteDataLoader")
    exported = YOLO(model.export(format="torchscript"))
    for scored, data in ((model, {}), (exported, {"data": sources["segment"]})):
        assert scored.val(project=str(tmp_path), plots=False, **data).nt_per_class.sum() == 72
    (manifest,) = (tmp_path / "cache").rglob("manifest.json")
    (report,) = read_trainer_reports(open_store(manifest.parent))
    assert (report.state, report.world_size, report.samples) == ("finished", 2, 16)

    (tmp_path / "swaps").write_bytes(cloudpickle.dumps((OnCpu, on_loopback)))
    trial = [sys.executable, "-c", TRIAL, str(tmp_path / "swaps")]
    monkeypatch.setattr(
        "prep.integrations.ultralytics.models._own_command",
        lambda _: mock.patch("ultralytics.engine.trainer._YOLO_CLI_COMMAND", trial),
    )
    for rank in (0, 1):
        (tmp_path / f"rank-{rank}.json").unlink()
    usual = {"imgsz": 64, "batch": 6, "device": "cpu", "plots": False, "project": str(tmp_path)}
    YOLO(small_model("segment")).tune(data=sources["segment"], epochs=1, iterations=1, **usual)
    [own], [other] = (record["epochs"] for record in records())
    assert (len(own), len(other), len({*own, *other})) == (8, 8, 16)
    [tuned] = json.loads((tmp_path / "tune/tune_results.ndjson").read_text())["datasets"].values()
    assert tuned["val/seg_loss"] > 0
