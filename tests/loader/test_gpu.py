"""The GPU's path. Its painting also runs on the CPU, with torchvision's decoder for that."""

import contextlib
import itertools
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from prep.loader import ShardLoader, gpu, transfer
from tests.loader.datasets import ALL_DEFERRED, LABELLED, build, marked_sample, shade
from tests.packs import epochs_of, loader_for, make_pack, samples_of

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding:DeprecationWarning")

CASES = [
    ({}, {}),
    ({}, {"multi_scale": True}),
    ({}, {"quad": True}),
    ({"rect": True}, {"quad": True, "multi_scale": True}),
    ({"deferred": ALL_DEFERRED}, {}),
    ({"deferred": ALL_DEFERRED, "rect": True}, {"multi_scale": True}),
    ({}, {"split": "val"}),
    ({"fit": "stretch"}, {"split": "val"}),
    ({}, {"split": "val", "rank": 6, "world_size": 7}),
]


def assert_alike(batches, expected, tolerance):
    for ours, theirs in zip(batches, expected, strict=True):
        ours = ours.to("cpu")
        assert ours.keys == theirs.keys
        assert ours.images.shape == theirs.images.shape
        assert ours.images.dtype == torch.uint8
        assert ours.images.permute(0, 2, 3, 1).is_contiguous()
        assert torch.equal(ours.targets, theirs.targets)
        torch.testing.assert_close(ours.polygons, theirs.polygons)
        if ours.keys:
            assert tolerance(ours.images.float() - theirs.images.float())


@pytest.fixture
def stream_calls(monkeypatch):
    """Sends the CPU down the GPU's path, with stand-ins for the streams, which record their use."""
    calls, decode = [], gpu._decode
    drained = SimpleNamespace(synchronize=lambda: calls.append("drain"))
    streams = itertools.cycle(  # as torch's, but of five
        [SimpleNamespace(number=n, record_event=lambda _: drained) for n in range(5)]
    )

    def recorded_decode(*arguments):
        calls.append("decode")
        return decode(*arguments)

    def use_gpu_path():
        monkeypatch.setattr("prep.loader.datasets.DecodingPainter", gpu.GpuPainter)
        monkeypatch.setattr("prep.loader.prefetch.transfer_to", transfer.CudaTransfer)
        monkeypatch.setattr(transfer, "_idle_streams", defaultdict(list))
        monkeypatch.setattr(gpu, "_decode", recorded_decode)
        monkeypatch.setattr(torch.cuda, "Stream", lambda *_, **__: next(streams))
        monkeypatch.setattr(torch.cuda, "Event", dict)
        monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
        monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: "caller's")
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *call: calls.append(call))
        return calls

    return use_gpu_path


@pytest.mark.parametrize(("fields", "options"), CASES)
def test_torch_paints_what_opencv_does(tmp_path, stream_calls, caplog, fields, options):
    build(tmp_path, marked_sample, **LABELLED | fields)
    expected = list(ShardLoader(tmp_path, 4, **options))
    calls = stream_calls()
    batches = list(ShardLoader(tmp_path, 4, **options))
    assert "drain" in calls
    assert not caplog.records
    assert_alike(batches, expected, lambda difference: difference.abs().max() <= 2)


def test_the_stream_is_drained_around_a_decode_and_all_memory_is_handed_over(
    tmp_path, stream_calls
):
    build(tmp_path, marked_sample, **LABELLED)
    calls = stream_calls()
    (batch,) = ShardLoader(tmp_path, 6, split="val")

    assert calls[:8] == ["drain", "decode", "drain"] * 2 + ["drain"] * 2  # check, batch, labels
    tensors = [value for value in vars(batch).values() if isinstance(value, torch.Tensor)]
    tensors += [part for polygon in batch.polygons for part in polygon]
    recorded = {(tensor.untyped_storage().data_ptr(), stream) for tensor, stream in calls[8:]}
    assert recorded == {(tensor.untyped_storage().data_ptr(), "caller's") for tensor in tensors}


def test_a_packs_batches_for_a_gpu_are_in_pinned_memory(tmp_path, monkeypatch):
    pack, pinned = make_pack(tmp_path), []
    expected = samples_of(epochs_of(loader_for(pack, 4), 1))

    def pinned_bytes(layout, _):
        pinned.append(transfer.empty_images(layout).permute(0, 2, 3, 1))
        return pinned[-1]

    monkeypatch.setattr("prep.loader.batch_memory.pinned_bytes", pinned_bytes)
    monkeypatch.setattr("prep.loader.loader.gpu_in_use", lambda device: device)
    batches = epochs_of(loader_for(pack, 4, epochs=1), 1)
    assert [batch.images.data_ptr() for batch in batches] == [each.data_ptr() for each in pinned]
    assert samples_of(batches) == expected


def no_decoder(monkeypatch):
    monkeypatch.setattr(gpu, "_decode", mock.Mock(side_effect=RuntimeError("no nvJPEG")))


def swapped_channels(monkeypatch):
    decode = gpu._decode
    monkeypatch.setattr(gpu, "_decode", lambda *given: [one.flip(0) for one in decode(*given)])


def deterministic_fill(monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", True)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (no_decoder, "no nvJPEG"),
        (swapped_channels, "differ from the CPU's"),
        (deterministic_fill, "fill_uninitialized_memory = False"),
    ],
)
def test_a_gpu_that_cannot_be_trusted_is_named_once_and_the_cpu_decodes(
    tmp_path, stream_calls, monkeypatch, caplog, spoil, cause
):
    build(tmp_path, marked_sample, **LABELLED)
    expected = list(ShardLoader(tmp_path, 4))
    stream_calls()
    spoil(monkeypatch)
    assert_alike(list(ShardLoader(tmp_path, 4)), expected, lambda difference: not difference.any())
    assert [cause in record.message for record in caplog.records] == [True]


def test_val_loaders_that_come_and_go_never_get_the_train_loaders_streams(tmp_path, stream_calls):
    build(tmp_path, val_samples=1)
    stream_calls()

    def streams_of(loader):
        next(iter(loader))
        parts = loader._prefetcher._painter, loader._prefetcher._transfer
        return {part._stream._stream.number for part in parts}

    with ShardLoader(tmp_path, 4) as training:
        streams = [streams_of(training)]
        for _ in range(4):
            with ShardLoader(tmp_path, 4, split="val") as val:
                streams.append(streams_of(val))
    assert streams == [{0, 1}] + [{2, 3}] * 4


@pytest.mark.cuda
@pytest.mark.parametrize(("fields", "options"), [*CASES, ({"image_format": "png"}, {})])
def test_the_gpu_gives_the_cpus_batches(tmp_path, caplog, fields, options):
    build(tmp_path, marked_sample, **LABELLED | fields)
    batches = list(ShardLoader(tmp_path, 4, device="cuda", **options))
    assert not caplog.records  # or it was the CPU that decoded them
    assert all(batch.images.is_cuda and batch.targets.is_cuda for batch in batches)
    # nvJPEG upsamples colour otherwise, which shows only at the marks' edges.
    expected = ShardLoader(tmp_path, 4, **options)
    assert_alike(batches, expected, lambda difference: difference.abs().mean() < 2)


@pytest.mark.cuda
def test_decoding_leaves_batches_alone_that_a_busy_gpu_has_yet_to_read(tmp_path):
    build(tmp_path, width=640, height=640, train_samples=256, shard_size=128)
    load, means = torch.rand(8192, 8192, device="cuda"), []
    for batch in ShardLoader(tmp_path, 8, device="cuda"):
        load @ load  # the read below is still queued when the batch is freed
        means.append(batch.images.float().mean((1, 2, 3)))
    expected = [shade(0, position) for position in range(256)]
    assert torch.cat(means).tolist() == pytest.approx(expected, abs=1.5)


@pytest.mark.cuda
def test_cpu_batches_are_pinned_once_cuda_is_in_use(tmp_path):
    build(tmp_path)
    torch.zeros(1, device="cuda")
    assert all(batch.images.is_pinned() for batch in ShardLoader(tmp_path, 4))


@pytest.mark.cuda
def test_a_packs_batches_reach_a_busy_gpu_unchanged(tmp_path):
    pack, load = make_pack(tmp_path, count=64, imgsz=320), torch.rand(8192, 8192, device="cuda")
    copies = []
    with loader_for(pack, 8, workers=2, device="cuda") as loader:
        for batch in loader:
            load @ load  # the copy below is still queued when the batch is freed
            copies.append(replace(batch, images=batch.images.clone()))
    assert all(batch.images.is_cuda and batch.targets.is_cuda for batch in copies)
    expected = epochs_of(loader_for(pack, 8), 1)
    assert samples_of(batch.to("cpu") for batch in copies) == samples_of(expected)
