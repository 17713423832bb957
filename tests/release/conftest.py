from contextlib import closing

import pytest

from .frozen import FIXTURES
from .lab import Lab


@pytest.fixture
def lab(tmp_path):
    """The release's hosts, and no store."""
    with closing(Lab(tmp_path)) as lab:
        lab.add_hosts(FIXTURES)
        yield lab


@pytest.fixture
def stored(lab):
    """The release's hosts, and the store and job folder that it left."""
    lab.add_store(FIXTURES)
    return lab
