import pytest

from tests.pack.support import make_pack


@pytest.fixture(scope="session")
def pack(tmp_path_factory):
    """130 images: at a global batch of 6, more steps than partners reach back, and a short last."""
    return make_pack(tmp_path_factory.mktemp("pack"), count=130, val=7, shard_size=16)
