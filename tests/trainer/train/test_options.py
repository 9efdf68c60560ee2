"""Flags of `prep train`, from the command line to their effect."""

from unittest import mock

import pytest
import typer

from prep.errors import PrepError
from tests.trainer.builders import metrics_of
from trainer import cli
from trainer.train import launch
from trainer.train.learner import Learner
from trainer.train.setup import initial_model


def batches_of(folder, out, *flags):
    """Runs the command in this process, and returns the batches that it learnt from."""
    app = typer.Typer()
    app.command()(cli.train)
    places = f"--data={folder}/data", f"--out={folder}/{out}", "--device=cpu"
    with mock.patch.object(Learner, "step", autospec=True, side_effect=Learner.step) as step:
        app([*places, *flags], standalone_mode=False)
    return [call.args[1] for call in step.call_args_list]


def test_augment_overrides_a_deferred_strength(tiny, tmp_path):
    tiny(train_samples=1, kpt_shape=[2, 3], flip_idx=[1, 0], deferred={"fliplr": 0.0})
    (batch,) = batches_of(tmp_path, "out", "--set", "fliplr=1")
    assert batch.targets[0, 2] * 64 == 64 - 28  # the stored box spans 16 to 40
    assert metrics_of(tmp_path / "out")["settings"]["augment"] == {"fliplr": 1.0}
    with pytest.raises(PrepError, match="fliplr cannot be 'often'"):
        batches_of(tmp_path, "other", "--set", "fliplr=often")
    with pytest.raises(PrepError, match=r"--hyp cannot take effect: .* holds stored epochs"):
        batches_of(tmp_path, "other", "--hyp", "med")


def test_multi_scale_trains_at_changing_sizes_in_accumulated_passes(tiny, tmp_path):
    tiny(width=128, height=128, train_samples=8)
    batches = batches_of(tmp_path, "out", "--multi-scale", "--batch-size=2", "--accumulate=2")
    assert len({batch.images.shape[2] for batch in batches}) > 1
    assert metrics_of(tmp_path / "out")["history"][0]["samples"] == 8


def test_a_seed_that_torch_cannot_take_is_refused(tmp_path):
    with pytest.raises(typer.BadParameter, match=str(2**64 - 1)):
        batches_of(tmp_path, "out", f"--seed={2**64}")


def test_trainings_that_choose_one_default_folder_each_claim_their_own(
    tiny, run, tmp_path, monkeypatch
):
    tiny()
    monkeypatch.chdir(tmp_path)

    def let_another_start_first(*arguments):
        monkeypatch.setattr("trainer.train.loop.initial_model", initial_model)
        run({"seed": 2}, out=None)
        return initial_model(*arguments)

    monkeypatch.setattr("trainer.train.loop.initial_model", let_another_start_first)
    run({"seed": 1}, out=None)
    first, second = (metrics_of(tmp_path / "runs" / name) for name in ("data", "data-2"))
    assert (first["settings"]["seed"], second["settings"]["seed"]) == (2, 1)
    assert second["name"].startswith("data-2-")


def test_a_gpu_that_torch_cannot_use_is_an_error_and_no_gpu_a_warning(tiny, run, capsys):
    tiny()
    too_old = RuntimeError("The NVIDIA driver on your system is too old")
    with (
        mock.patch("torch.cuda.device_count", return_value=1),
        mock.patch("torch.ones", side_effect=too_old),
        pytest.raises(PrepError, match=r"cannot use GPU 0: The NVIDIA driver .*--device cpu"),
    ):
        run(device="auto")
    with mock.patch("torch.cuda.device_count", return_value=0):
        with pytest.raises(PrepError, match="GPU 0 is needed, and torch finds 0"):
            run(device="cuda")
        run(device="auto")
    assert "finds no GPU, so this trains on the CPU" in capsys.readouterr().err


def test_a_rank_that_fails_is_named_where_there_is_no_sigkill(monkeypatch):
    monkeypatch.delattr("signal.SIGKILL")
    assert "Rank 1 exited with 3" in str(launch._ended(1, 3))
