import os
from pathlib import Path

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("realdata") and not os.environ.get("MISSDET_DATA"):
        pytest.skip("MISSDET_DATA does not name a folder of real data sets")


@pytest.fixture(scope="session")
def data_root():
    """The folder of real data sets, for tests marked `realdata`."""
    return Path(os.environ["MISSDET_DATA"])
