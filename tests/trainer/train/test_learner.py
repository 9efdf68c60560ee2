import multiprocessing
import os
import time
from unittest import mock

import pytest
import torch

from tests.trainer.builders import LOOPBACK, flat_gradient, noise_batch, seeded_detector
from trainer.train import ranks as ranks_module
from trainer.train.learner import Learner, learning_rate
from trainer.train.options import Hyperparameters
from trainer.train.ranks import Ranks, join_ranks

CPU = Ranks(torch.device("cpu"))


def gradient(batch, ranks=CPU, **options):
    learner = Learner(seeded_detector(), ranks, **options)
    learner.model.eval()  # batch statistics are the one thing that depends on how a step is split
    losses = learner.compute_gradients(batch.to(ranks.device))
    return flat_gradient(learner.model).cpu(), losses.cpu()


def assert_close(ours, expected, tolerance):
    for mine, theirs in zip(ours, expected, strict=True):
        assert (mine - theirs).norm() <= tolerance * theirs.norm()
        assert theirs.norm() > 0


@pytest.mark.parametrize("passes", [2, 9])
def test_accumulation_gives_the_gradient_of_the_whole_batch(passes):
    assert_close(gradient(noise_batch(5), accumulate=passes), gradient(noise_batch(5)), 1e-4)


def test_splitting_a_batch_into_passes_reads_no_label_back():
    batch = noise_batch(5).to("meta")  # whose tensors have no values
    passes = Learner(seeded_detector(), CPU, accumulate=2)._micro_batches(batch)
    assert [(len(images), len(objects.boxes)) for images, objects, *_ in passes] == [(2, 1), (3, 3)]


def gradients_on_two_ranks(rank, file):
    """Of five samples split three to two, five to none and one to four, each in two passes.

    For each, the ranks meet anew in a store that outlives them, as after torchrun's restarts.
    """
    store, gradients = torch.distributed.FileStore(file), []
    torch.distributed.register_rendezvous_handler("kept", lambda *_, **__: iter([(store, rank, 2)]))
    place = {"WORLD_SIZE": "2", "RANK": str(rank), "GLOO_SOCKET_IFNAME": LOOPBACK}
    for cut, late in [(3, None), (5, 0), (1, 1)]:
        time.sleep(0.3 * (rank == late))
        with mock.patch.dict(os.environ, place), join_ranks("cpu", 0, "kept://") as ranks:
            rows = slice(cut, None) if rank else slice(cut)
            gradients.append(gradient(noise_batch(5, rows), ranks, accumulate=2))
    return gradients


def test_uneven_shares_on_two_restarting_ranks_give_the_gradient_of_the_whole_batch(tmp_path):
    rendezvous = str(tmp_path / "ranks")
    second = multiprocessing.get_context("spawn").Process(
        target=gradients_on_two_ranks, args=(1, rendezvous), daemon=True
    )
    second.start()
    whole = gradient(noise_batch(5))
    for shared in gradients_on_two_ranks(0, rendezvous):
        assert_close(shared, whole, 1e-4)
    second.join()


def test_a_gpu_rank_that_fails_does_not_wait_for_the_others(tmp_path, monkeypatch):
    """A group of one over gloo stands in for NCCL, whose orderly end is collective."""
    dist = torch.distributed
    start, destroy = dist.init_process_group, mock.Mock(wraps=dist.destroy_process_group)
    monkeypatch.setattr(dist, "init_process_group", lambda _, **options: start("gloo", **options))
    monkeypatch.setattr(dist, "destroy_process_group", destroy)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)

    def group(name):
        return ranks_module._process_group(torch.device("cuda"), 1, 60, f"file://{tmp_path}/{name}")

    with pytest.raises(torch.OutOfMemoryError), group("failing"):
        raise torch.OutOfMemoryError
    assert (dist.is_initialized(), destroy.call_count) == (False, 0)
    with group("finishing"):
        pass
    assert (dist.is_initialized(), destroy.call_count) == (False, 1)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_gives_nearly_the_same_gradient(precision):
    assert_close(gradient(noise_batch(2), precision=precision), gradient(noise_batch(2)), 0.2)


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{"precision": "fp16"}, {}, {"compile": True}])
def test_a_gpu_gives_nearly_the_same_gradient(options):
    on_gpu = gradient(noise_batch(5), Ranks(torch.device("cuda", 0)), **options)
    assert_close(on_gpu, gradient(noise_batch(5)), 0.2)


@pytest.mark.cuda
def test_nccl_and_gloo_share_a_group_and_ddp_keeps_the_gradient(tmp_path, monkeypatch):
    """NCCL needs a GPU for each rank, so a group of one is told that it has two."""
    for name, value in {
        "RANK": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }.items():
        monkeypatch.setenv(name, value)
    gpu = torch.device("cuda", 0)
    gradients, losses = gradient(noise_batch(5), Ranks(gpu), precision="fp32")
    with ranks_module._process_group(gpu, 1, 60, f"file://{tmp_path}/ranks"):
        ranks = Ranks(gpu, 0, 2)
        shared = gradient(noise_batch(5), ranks, precision="fp32", accumulate=2)
        assert ranks.all_gather([3.0]) == [[3.0, 0.0]]
        assert ranks.run_on_first(lambda: "saved") == "saved"
    assert_close(shared, (2 * gradients, losses), 0.01)


def test_the_rate_warms_up_and_then_falls_to_a_fiftieth():
    settings = Hyperparameters(epochs=10, batch_size=10, lr=1.0, warmup_steps=5)
    rates = [learning_rate(settings, 100, seen) for seen in (10, 50, 525, 1000)]
    assert rates == pytest.approx([0.2, 1.0, 0.51, 0.02])


def test_the_average_trails_the_weights():
    learner = Learner(seeded_detector(), CPU)
    steps = []
    for _ in range(2):
        learner.step(noise_batch(3), 0.01)
        steps.append(learner.model.stem[0].weight.detach().clone())
    assert not torch.equal(*steps)
    torch.testing.assert_close(learner.ema.stem[0].weight, 0.1 * steps[0] + 0.9 * steps[1])
