"""Each role works with just the rights that docs/stores.md lists, which MinIO enforces."""

import json

import botocore.session
import pytest

import prep
from prep.engine.versions.remove import remove_dataset
from prep.errors import AccessDeniedError
from prep.events import Listener
from prep.shards.verify import verify
from prep.status.reporter import Reporter
from prep.status.trainers import read_trainer_reports
from prep.store import open_store
from tests.conftest import S3_KEYS
from tests.shapes import write_source


def test_a_run_a_reader_and_a_trainer(bucket, minio, monkeypatch, tmp_path):
    keys = {name.lower(): value for name, value in S3_KEYS.items()}
    sts = botocore.session.Session().create_client("sts", "us-east-1", endpoint_url=minio, **keys)
    arn, url = f"arn:aws:s3:::{bucket.removeprefix('s3://')}", f"{bucket}/pets"

    def become(writes_to=None, *actions):
        rights = [(["s3:ListBucket"], arn), (["s3:GetObject"], f"{arn}/pets/*")]
        rights += [(actions, f"{arn}/pets/{writes_to}")] if writes_to else []
        allowed = [{"Effect": "Allow", "Action": a, "Resource": [where]} for a, where in rights]
        granted = sts.assume_role(
            RoleArn="arn:aws:iam::000000000000:role/test",
            RoleSessionName="test",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": allowed}),
        )["Credentials"]
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", granted["AccessKeyId"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", granted["SecretAccessKey"])
        monkeypatch.setenv("AWS_SESSION_TOKEN", granted["SessionToken"])

    become("*", "s3:PutObject", "s3:DeleteObject")
    manifest = prep.run(write_source(tmp_path), url, epochs=1, imgsz=64, workers=0).manifest
    store = open_store(url)

    become("status/trainers/*", "s3:PutObject")
    with Reporter(store, manifest, name="a", epochs=1, world_size=1, warn=pytest.fail):
        pass

    become()
    assert prep.open(url).status().state == "complete"
    assert [report.state for report in read_trainer_reports(store)] == ["finished"]
    assert verify(store, manifest, Listener())[1] == []
    with pytest.raises(AccessDeniedError, match="rights"):
        remove_dataset(store)
