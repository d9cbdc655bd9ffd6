import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which the project does not ship."""
    folder = os.environ.get("FRAUDBATCH_TEST_DATA")
    if not folder:
        pytest.skip("FRAUDBATCH_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keep compiled code out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FRAUDBATCH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
