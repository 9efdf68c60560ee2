"""A model that notes what it is given. As a program, it trains on two ranks under torchrun."""

import json
import sys
from pathlib import Path

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from prep import PrepError
from prep.integrations.lightning import ShardDataModule
from prep.loader import ShardLoader


class Recorder(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.steps = torch.nn.Conv2d(3, 1, 1), []

    def training_step(self, batch, _):
        self.steps.append(batch["keys"])
        return self.layer(batch["images"]).mean()

    def configure_optimizers(self):
        assert (
            self.trainer.estimated_stepping_batches
        )  # as schedulers do: it opens the loader early
        return torch.optim.SGD(self.parameters(), 0.01)

    @property
    def keys(self):
        return [key for step in self.steps for key in step]


class SaveEverywhere(Callback):
    """Saves from every hook in which Lightning's own callback can, and notes the steps so far."""

    def __init__(self, folder):
        self.folder, self.saved = Path(folder), {}

    def save(self, hook, trainer, model):
        path = self.folder / f"{hook}-{len(model.steps)}.ckpt"
        trainer.save_checkpoint(path, weights_only=False)
        self.saved[path] = len(model.steps)

    def on_train_batch_end(self, trainer, model, *_):
        self.save("step", trainer, model)

    def on_validation_end(self, trainer, model):
        self.save("val", trainer, model)

    def on_train_epoch_end(self, trainer, model):
        self.save("epoch", trainer, model)


def quiet_trainer(**options):
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return Trainer(**quiet | {"accelerator": "cpu", "num_sanity_val_steps": 0} | options)


if __name__ == "__main__":
    url, folder, checkpoint = sys.argv[1:]
    early = ShardLoader(url, 4)
    data, record = ShardDataModule(url, batch_size=4), {}
    for name, start in (("fresh", None), ("resumed", checkpoint)):
        model, saver = Recorder(), SaveEverywhere(Path(folder, name))
        trainer = quiet_trainer(devices=2, strategy="ddp", max_epochs=2, callbacks=[saver])
        trainer.fit(model, data, ckpt_path=start)
        record[name] = model.steps
    try:
        quiet_trainer(devices=2, strategy="ddp", max_epochs=1).fit(Recorder(), early)
    except PrepError as error:
        record["bare"] = str(error)
    Path(folder, f"rank-{trainer.global_rank}.json").write_text(json.dumps(record))
