import fcntl
import os
import subprocess
import zlib
from pathlib import Path

import pytest
from support import ROOT, need, require, until

from trimtab.probe import preload
from trimtab.probe.page import PageListener

SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@pytest.fixture(scope="session")
def sanitized(pytestconfig):
    """Built once for all the test processes."""
    need("gcc")
    digest = zlib.crc32(b"".join(path.read_bytes() for path in sorted((ROOT / "probe/src").iterdir())))
    library = pytestconfig.cache.mkdir("probe") / f"{digest:08x}.so"
    flags = [
        "-std=gnu11",
        "-O0",
        "-g",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fPIC",
        "-shared",
        "-fvisibility=hidden",
        f"-Wl,--version-script={ROOT}/probe/src/versions.map",
    ]
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            subprocess.run(
                ["gcc", *flags, *SANITIZE, *(ROOT / "probe/src").glob("*.c"), "-o", library], check=True
            )
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    return f"{library}:{runtime}"


class Bench:
    """Stands in for the agent."""

    def __init__(self, preloaded, spawn):
        address = Path(os.environ["XDG_RUNTIME_DIR"], "probe.sock")
        self._page_listener, self._spawn = PageListener(preload.listen(address)), spawn
        self.environment = os.environ | preload.variables(
            preload.library(), address, address.parent, blas=True
        )
        self.environment |= {
            "LD_PRELOAD": preloaded,
            "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0",
        }

    def run(self, *command, **variables):
        done = subprocess.run(
            command, env=self.environment | variables, capture_output=True, text=True, timeout=90
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def start(self, *command, **variables):
        process = self._spawn(
            command, env=self.environment | variables, stdout=subprocess.PIPE, stdin=subprocess.PIPE
        )
        return process, until(self.pages)[0]

    def pages(self):
        return [arrival.page for arrival in self._page_listener.collect()]


@pytest.fixture
def plain(spawn):
    """A bench with only the library as it was installed."""
    need("gcc")
    return Bench(str(preload.library()), spawn)


@pytest.fixture
def library():
    """Finds a file among the C and BLAS libraries that .ci/libraries fetches."""

    def find(pattern):
        folder = os.environ.get("PROBE_LIBRARIES")
        found = next(Path(folder).glob(pattern), None) if folder else None
        require(found, f"{pattern} in $PROBE_LIBRARIES, from .ci/libraries")
        return found

    return find


@pytest.fixture(params=["plain", "sanitized"])
def bench(request, spawn):
    need("gcc")
    return Bench(
        request.getfixturevalue("sanitized") if request.param == "sanitized" else str(preload.library()),
        spawn,
    )
