"""schemathesis, against the running service and its own OpenAPI document."""

import json
import re
import shutil
import subprocess
from urllib.parse import urlsplit

from PIL import Image

from prep.status.heartbeat import Failure, write_failure
from prep.status.window import write_eviction
from prep.store import open_store
from tests.service.support import edit_manifest, report_trainer, serving
from tests.support import SCRIPTS, require

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
)
# Most generated requests must get past the 404, or they would test little else.
SETTINGS = """
[dictionaries.names]
values = ["demo", "failed", "damaged"]
[dictionaries.keys]
values = ["train-0000-00000000", "train-0001-00000127", "train-0004-00000000", "val-00000003"]
[parameters]
"path.name" = { dictionary = "names", probability = 0.9 }
"path.key" = { dictionary = "keys", probability = 0.7 }
"""


def test_schemathesis_finds_no_server_error_and_nothing_off_the_schema(root, tmp_path):
    require((SCRIPTS / "schemathesis").exists(), "needs schemathesis")
    # Every dataset is complete or failed, so that no generated time-out is waited for.
    failed, damaged = (
        shutil.copytree(root / "demo", root / name) for name in ("failed", "damaged")
    )
    edit_manifest(failed, epochs=5)
    (failed / "train/epoch-0001/shard-00000.tar").unlink()
    (failed / "train/epoch-0000/shard-00000.index.json").write_text("[]")
    write_failure(open_store(failed), Failure(cause="The disk is full."))
    (damaged / "manifest.json").write_text("{")
    write_eviction(open_store(failed), 2)
    report_trainer(root / "demo", "a")
    for dataset in (root / "demo", failed):
        Image.new("RGB", (8, 8)).save(dataset / "prep-near-duplicates.jpg")
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)

    with serving(root, token="secret") as client:
        command = [
            *(SCRIPTS / "schemathesis", "run", f"{client.base_url}/openapi.json"),
            *("--header=Authorization: Bearer secret", f"--checks={','.join(CHECKS)}"),
            *("--phases=examples,coverage,fuzzing", "--max-examples=10", "--seed=1", "--no-color"),
            *("--suppress-health-check=all", "--report=har", "--report-har-path=requests.har"),
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        client.headers["Authorization"] = "Bearer secret"
        routes = client.get("/openapi.json").json()["paths"]
    assert result.returncode == 0, result.stdout + result.stderr
    exchanges = json.loads((tmp_path / "requests.har").read_text())["log"]["entries"]
    answered = {
        urlsplit(e["request"]["url"]).path for e in exchanges if e["response"]["status"] == 200
    }
    for route in routes:
        pattern = re.sub(r"\{\w+\}", "[^/]+", route)
        assert any(re.fullmatch(pattern, path) for path in answered), f"{route} never answered 200"
