import pytest

from .rig import needs
from .rig.cli import Orch


@pytest.fixture
def orch(tmp_path):
    driver = Orch(tmp_path)
    yield driver
    driver.close()


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    from .rig.sshd import Sshd

    needs.program("sshd")
    with Sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server
