"""The GPU's path. Its painting also runs on the CPU, with torchvision's decoder for that."""

import contextlib
import itertools
import threading
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from prep.integrations.per_image import PerImageConverter
from prep.loader import Batch, ShardLoader, gpu, transfer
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


class Stream:
    """Stands in for a CUDA stream: work leaves it busy until someone waits for an event."""

    is_busy = False

    def record_event(self, _):
        return SimpleNamespace(synchronize=lambda: setattr(self, "is_busy", False))


@pytest.fixture
def gpu_path(monkeypatch):
    """Returns a function that sends the CPU down the GPU's path, and returns what that will use."""
    used = SimpleNamespace(streams=[], decodes=0, recorded=set())
    decode, current = gpu._decode, threading.local()

    def new_stream(*_, **__):
        used.streams.append(Stream())
        return used.streams[-1]

    def on_stream(stream):
        current.stream = stream
        return contextlib.nullcontext()

    def decode_on_stream(*arguments):
        used.decodes += 1
        current.stream.is_busy = True
        return decode(*arguments)

    def record_stream(tensor, _):
        used.recorded.add(tensor.untyped_storage().data_ptr())

    def use_gpu_path():
        monkeypatch.setattr("prep.loader.datasets.DecodingPainter", gpu.GpuPainter)
        monkeypatch.setattr("prep.loader.prefetch.transfer_to", transfer.CudaTransfer)
        monkeypatch.setattr(transfer, "_idle_streams", defaultdict(list))
        monkeypatch.setattr(gpu, "_decode", decode_on_stream)
        monkeypatch.setattr(torch.cuda, "Stream", new_stream)
        monkeypatch.setattr(torch.cuda, "Event", dict)
        monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
        monkeypatch.setattr(torch.cuda, "stream", on_stream)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: None)
        monkeypatch.setattr(torch.Tensor, "record_stream", record_stream)
        return used

    return use_gpu_path


@pytest.mark.parametrize(("fields", "options"), CASES)
def test_torch_paints_what_opencv_does(tmp_path, gpu_path, monkeypatch, caplog, fields, options):
    build(tmp_path, marked_sample, **LABELLED | fields)
    expected, used = list(ShardLoader(tmp_path, 4, **options)), gpu_path()
    monkeypatch.setattr(gpu, "_PIXELS_AT_ONCE", 3 * 128 * 128)  # so a batch is painted in parts
    batches = list(ShardLoader(tmp_path, 4, decoder="gpu", **options))
    assert used.decodes >= sum(bool(batch.keys) for batch in batches)
    assert not caplog.records
    assert_alike(batches, expected, lambda difference: difference.abs().max() <= 2)


def test_a_batch_is_finished_when_it_is_handed_over_and_all_its_memory_is_claimed(
    tmp_path, gpu_path
):
    build(tmp_path, marked_sample, **LABELLED)
    used, own = gpu_path(), {"convert": lambda labels: {"boxes": labels.targets[:, 2:]}}
    (batch,) = ShardLoader(tmp_path, 6, split="val", decoder="gpu", **own)

    assert not any(stream.is_busy for stream in used.streams)
    tensors = [value for value in vars(batch).values() if isinstance(value, torch.Tensor)]
    tensors += [batch.converted["boxes"], *itertools.chain.from_iterable(batch.polygons)]
    assert used.recorded == {tensor.untyped_storage().data_ptr() for tensor in tensors}


@pytest.mark.parametrize("gpu_seconds", [1, 3])
def test_the_gpu_decodes_only_where_it_is_faster(tmp_path, gpu_path, monkeypatch, gpu_seconds):
    build(tmp_path)
    used, seconds = gpu_path(), iter([[gpu_seconds], [2]])
    monkeypatch.setattr(gpu.timeit, "repeat", lambda *_, **__: next(seconds))
    assert len(list(ShardLoader(tmp_path, 4))) == 3
    assert used.decodes == (4 if gpu_seconds < 2 else 1)  # the first is the check


def test_a_batch_that_finds_the_gpu_full_is_moved_when_it_is_taken(tmp_path, gpu_path, monkeypatch):
    build(tmp_path)
    expected, to = list(ShardLoader(tmp_path, 4)), Batch.to

    def full_during_a_step(batch, *arguments, **options):
        if threading.current_thread() is not threading.main_thread():
            raise torch.OutOfMemoryError
        return to(batch, *arguments, **options)

    gpu_path()
    monkeypatch.setattr(Batch, "to", full_during_a_step)
    assert_alike(list(ShardLoader(tmp_path, 4)), expected, lambda wrong: wrong.abs().max() <= 2)


@pytest.mark.parametrize("refused", [False, True])
def test_a_packs_batches_go_to_a_gpu_from_the_memory_that_workers_paint(
    pack, gpu_path, monkeypatch, refused
):
    expected, pinned, sent = samples_of(epochs_of(loader_for(pack, 26), 1)), {}, []
    last_error = threading.local()  # CUDA keeps one for each thread, until a kernel raises it

    def register(address, size, _):
        pinned.update({} if refused else {address: size})
        last_error.code = int(refused)
        return last_error.code

    def to_gpu(batch, *_, **__):
        assert not getattr(last_error, "code", 0)
        sent.append(batch.images.nbytes <= pinned.get(batch.images.data_ptr(), 0))
        return replace(batch, images=batch.images.clone())

    gpu_path()
    runtime = SimpleNamespace(cudaHostRegister=register, cudaHostUnregister=pinned.pop)
    monkeypatch.setattr(torch.cuda, "cudart", lambda: runtime)
    monkeypatch.setattr("prep.loader.loader._usable", lambda device: device)
    monkeypatch.setattr(transfer.CudaTransfer, "hand_over", lambda _, batch: batch)
    monkeypatch.setattr(Batch, "to", to_gpu)
    assert samples_of(epochs_of(loader_for(pack, 26, epochs=1, device="cuda:0"), 1)) == expected
    assert (sent, pinned) == ([not refused] * 5, {})


def test_a_packs_cpu_batches_are_in_pinned_memory_once_cuda_is_in_use(pack, monkeypatch):
    expected, pinned = samples_of(epochs_of(loader_for(pack, 26), 1)), []

    def pinned_bytes(layout, _):
        pinned.append(transfer.empty_images(layout).permute(0, 2, 3, 1))
        return pinned[-1]

    monkeypatch.setattr("prep.loader.batch_memory.pinned_bytes", pinned_bytes)
    monkeypatch.setattr("prep.loader.loader.gpu_in_use", lambda device: device)
    batches = epochs_of(loader_for(pack, 26, epochs=1), 1)
    assert [batch.images.data_ptr() for batch in batches] == [each.data_ptr() for each in pinned]
    assert samples_of(batches) == expected


def on_fake_gpu(batch):
    """Fake CUDA tensors have no values, so they raise at any read, and where devices are mixed."""
    tensors = {
        name: torch.empty(value.shape, dtype=value.dtype, device="cuda")
        for name, value in vars(batch).items()
        if isinstance(value, torch.Tensor)
    }
    return replace(batch, **tensors)


def test_yolov5_shapes_are_not_read_back_from_the_gpu(tmp_path, monkeypatch):
    build(tmp_path, marked_sample, **LABELLED)
    loader = ShardLoader(tmp_path, 4, split="val", yolov5_tuples=True)
    expected = next(iter(loader))[3]
    monkeypatch.setattr(transfer.Transfer, "hand_over", lambda _, batch: on_fake_gpu(batch))
    with FakeTensorMode():
        _, targets, _, shapes = next(iter(loader))
    assert (targets.is_cuda, shapes) == (True, expected)


@pytest.mark.parametrize("target_format", ["torchvision", "detr"])
def test_no_label_is_read_back_from_the_gpu(tmp_path, target_format):
    build(tmp_path, marked_sample, **LABELLED)
    batch = next(iter(ShardLoader(tmp_path, 4, split="val", polygons=False)))
    convert = PerImageConverter(target_format=target_format, normalize=((0.5,) * 3, (0.2,) * 3))
    with FakeTensorMode():
        targets = convert(on_fake_gpu(batch))["targets"]
    assert [(each["boxes"].device.type, len(each["boxes"])) for each in targets] == [
        ("cuda", 1)
    ] * 4


def no_decoder(monkeypatch):
    monkeypatch.setattr(gpu, "_decode", mock.Mock(side_effect=AttributeError("no decode_jpeg")))


def swapped_channels(monkeypatch):
    decode = gpu._decode
    monkeypatch.setattr(gpu, "_decode", lambda *given: [one.flip(0) for one in decode(*given)])


def deterministic_fill(monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", True)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (no_decoder, "no decode_jpeg"),
        (swapped_channels, "differ from the CPU's"),
        (deterministic_fill, "fill_uninitialized_memory = False"),
    ],
)
def test_a_gpu_that_cannot_be_trusted_is_named_once_and_the_cpu_decodes(
    tmp_path, gpu_path, monkeypatch, caplog, spoil, cause
):
    build(tmp_path, marked_sample, **LABELLED)
    expected = list(ShardLoader(tmp_path, 4))
    gpu_path()
    spoil(monkeypatch)
    assert_alike(list(ShardLoader(tmp_path, 4)), expected, lambda difference: not difference.any())
    assert [cause in record.message for record in caplog.records] == [True]


def test_a_decoder_that_fails_in_mid_epoch_loses_no_batch(tmp_path, gpu_path, monkeypatch, caplog):
    build(tmp_path, marked_sample, **LABELLED)
    expected, used, decode = list(ShardLoader(tmp_path, 4)), gpu_path(), gpu._decode
    monkeypatch.setattr(gpu, "_decode", lambda *given: decode(*given)[: 4 * (used.decodes < 3)])
    batches = list(ShardLoader(tmp_path, 4, decoder="gpu"))
    assert_alike(batches, expected, lambda difference: difference.abs().max() <= 2)
    assert ["The CPU decodes" in record.message for record in caplog.records] == [True]


def test_val_loaders_that_come_and_go_reuse_their_streams(tmp_path, gpu_path):
    """torch has few, and hands them out in turn: a later one would be the train loader's."""
    build(tmp_path, val_samples=1)
    used = gpu_path()
    with ShardLoader(tmp_path, 4) as training:
        next(iter(training))
        for _ in range(4):
            epochs_of(ShardLoader(tmp_path, 4, split="val"), 1)
    assert len(used.streams) == 4


@pytest.mark.cuda
@pytest.mark.parametrize(("fields", "options"), [*CASES, ({"image_format": "png"}, {})])
def test_the_gpu_gives_the_cpus_batches(tmp_path, caplog, fields, options):
    build(tmp_path, marked_sample, **LABELLED | fields)
    batches = list(ShardLoader(tmp_path, 4, device="cuda", decoder="gpu", **options))
    assert not caplog.records  # or it was the CPU that decoded them
    assert all(batch.images.is_cuda and batch.targets.is_cuda for batch in batches)
    # nvJPEG upsamples colour otherwise, which shows only at the marks' edges.
    expected = ShardLoader(tmp_path, 4, **options)
    assert_alike(batches, expected, lambda difference: difference.abs().mean() < 2)


@pytest.mark.cuda
def test_decoding_leaves_batches_alone_that_a_busy_gpu_has_yet_to_read(tmp_path):
    build(tmp_path, width=640, height=640, train_samples=256, shard_size=128)
    load, means = torch.rand(8192, 8192, device="cuda"), []
    for batch in ShardLoader(tmp_path, 8, device="cuda", decoder="gpu"):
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
