from prep.engine.executors.ray_session import ray_session
from tests.integrations.test_transformers import late_labels
from tests.loader.datasets import build, train_keys


def test_ray_data_reads_an_epoch_by_the_documented_call(tmp_path):
    build(tmp_path, late_labels, width=64, height=64, shard_size=6)
    with ray_session(None, 1):
        import ray.data

        epoch = ray.data.read_webdataset(f"{tmp_path}/train/epoch-0000", file_extensions=["tar"])
        rows = sorted(epoch.take_all(), key=lambda row: row["__key__"])
    assert [row["__key__"] for row in rows] == train_keys(0, range(12))
    assert [len(row["json"]["boxes"]) for row in rows] == [0] * 8 + [1] * 4
    assert rows[8]["jpg"].shape == (64, 64, 3)
