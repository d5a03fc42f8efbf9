import shutil
import tempfile
from pathlib import Path

import pytest
from hosts import Host
from support import need_two_cpus


@pytest.fixture
def site():
    """A folder that every user can reach, and that is short enough for sockets."""
    folder = Path(tempfile.mkdtemp(prefix="ts", dir="/tmp"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def new_host(site, spawn):
    need_two_cpus()
    return lambda name: Host(spawn, site, name)
