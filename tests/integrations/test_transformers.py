import re
from pathlib import Path
from statistics import mean
from types import SimpleNamespace

import pytest
import torch

import prep
from prep import PrepError
from prep.loader import ShardLoader
from tests.loader.datasets import LABELLED, build, marked_sample, shade
from tests.trainer.builders import report_of

pytestmark = pytest.mark.filterwarnings("ignore")


class Recorder(torch.nn.Module):
    """Notes the shade of each flat sample that it is given."""

    def __init__(self):
        super().__init__()
        self.layer, self.shades = torch.nn.Conv2d(3, 1, 1), []

    def forward(self, pixel_values, labels):
        self.shades += (pixel_values[:, 0, 0, 0] * 255).round().tolist()
        return {"loss": self.layer(pixel_values).mean()}


def arguments(out, **options):
    from transformers import TrainingArguments

    quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True}
    return TrainingArguments(str(out), **quiet | {"per_device_train_batch_size": 4} | options)


def train(url, out, checkpoint=None, **options):
    from prep.integrations.transformers import DetrTrainer

    trainer = DetrTrainer(Recorder(), arguments(out, num_train_epochs=3, **options), data=url)
    trainer.train(resume_from_checkpoint=checkpoint and str(out / f"checkpoint-{checkpoint}"))
    return trainer.model.shades


def test_a_bare_loader_stops_and_names_the_trainer(numbered, tmp_path):
    from transformers import Trainer

    trainer = Trainer(Recorder(), arguments(tmp_path), train_dataset=ShardLoader(numbered, 4))
    with pytest.raises(PrepError, match="DetrTrainer"):
        trainer.train()


@pytest.mark.parametrize(("accumulate", "samples_by_step"), [(1, {5: 20, 7: 28}), (2, {4: 28})])
def test_a_resume_goes_on_with_the_next_sample(
    numbered, tmp_path, capsys, accumulate, samples_by_step
):
    expected = [shade(epoch, position) for epoch in range(3) for position in range(20)]
    options = {"gradient_accumulation_steps": accumulate, "save_steps": 1}
    assert train(numbered, tmp_path, **options) == expected
    assert capsys.readouterr().out.count("waited for data") == 1
    for step, samples in samples_by_step.items():
        assert train(numbered, tmp_path, step, **options) == expected[samples:]
    report = report_of(numbered)
    assert (report.state, report.epochs, report.checkpoint_epoch) == ("finished", 3, 3)
    with pytest.raises(PrepError, match="× ranks come to 4"):
        train(numbered, tmp_path, 1, per_device_train_batch_size=5, **options)


def test_a_detr_lowers_its_loss(blocks, tmp_path, caplog):
    from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

    from prep.integrations.transformers import DetrTrainer

    torch.manual_seed(0)
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic")
    sizes = {"layers": 1, "ffn_dim": 32, "attention_heads": 2}
    sizes = {f"{part}_{k}": size for part in ("encoder", "decoder") for k, size in sizes.items()}
    config = DetrConfig(
        backbone_config=backbone, d_model=32, num_queries=1, num_labels=2, dropout=0.0, **sizes
    )
    options = {"num_train_epochs": 50, "learning_rate": 0.006, "logging_steps": 1}
    trainer = DetrTrainer(
        DetrForObjectDetection(config),
        arguments(tmp_path, save_strategy="no", **options),
        data=blocks,
        processing_class=DetrImageProcessor(),
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert len(losses) == 200
    assert caplog.text.count("stores 2 of the 50 epochs") == (not prep.open(blocks).manifest.pack)
    assert mean(losses[-12:]) < 0.7 * mean(losses[:12])
    assert trainer.evaluate()["eval_loss"] < before


class Oracle(Recorder):
    """Finds each image's object, at a share of its width, and is surer still of its crowd."""

    def __init__(self, share):
        super().__init__()
        self.scale, self.seen = torch.tensor([1, 1, share, 1]), []

    def forward(self, pixel_values, labels=None):
        if labels:
            self.seen.append(labels)
            return super().forward(pixel_values, labels)
        labels = self.seen.pop(0)
        boxes = [torch.cat([each["boxes"] * self.scale, each["ignore_boxes"]]) for each in labels]
        classes = [each["class_labels"].expand(2) for each in labels]
        logits = torch.nn.functional.one_hot(torch.stack(classes), 4) * torch.tensor([[3.0], [6.0]])
        return SimpleNamespace(logits=logits, pred_boxes=torch.stack(boxes))


@pytest.mark.parametrize(("share", "expected"), [(1, 1), (0.72, 0.5)])  # IoUs, against ten limits
def test_the_documented_trainer_gives_a_map(tmp_path, share, expected):
    from transformers import DetrImageProcessor

    from prep.integrations.transformers import DetrTrainer

    def crowd_of_its_class(*position):
        pixels, labels = marked_sample(*position)
        return pixels, labels | {"ignore": labels["ignore"] | {"classes": labels["classes"]}}

    manual = Path(__file__).parents[2].joinpath("docs/frameworks.md").read_text()
    [example] = (
        code for code in re.findall(r"(?s)```python\n(.*?)```", manual) if "eval_map" in code
    )
    exec(example, names := {"DetrTrainer": DetrTrainer})
    build(tmp_path / "data", crowd_of_its_class, **LABELLED)
    options = {"data": tmp_path / "data", "processing_class": DetrImageProcessor()}
    trainer = names["ScoredTrainer"](Oracle(share), arguments(tmp_path), **options)
    assert trainer.evaluate()["eval_map"] == pytest.approx(expected)


def late_labels(manifest, shard, position):
    """As in COCO, where crowds are rare: the first samples' lists are all empty."""
    pixels, labels = marked_sample(manifest, shard, position)
    if position < 8:
        labels = {key: [] for key in ("boxes", "classes", "polygons")}
        return pixels, labels | {"ignore": {"boxes": [], "classes": []}}
    return pixels, {key: labels[key] for key in ("boxes", "classes", "polygons", "ignore")}


def test_datasets_loads_an_epoch_with_the_documented_features(tmp_path):
    from datasets import Features, Image, Json, load_dataset

    build(tmp_path / "data", late_labels, width=64, height=64, shard_size=10)
    epoch = load_dataset(
        "webdataset",
        data_files=f"{tmp_path}/data/train/epoch-0000/*.tar",
        features=Features(jpg=Image(), json=Json()),
        split="train",
        cache_dir=str(tmp_path / "cache"),
    )
    assert [len(row["json"]["boxes"]) for row in epoch] == [0] * 8 + [1] * 4
    assert epoch[8]["jpg"].size == (64, 64)
    assert epoch[8]["json"]["ignore"] == {"boxes": [[8, 28, 30, 38]], "classes": [1]}
