import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from hosts import Host
from support import ROOT, need, need_two_cpus, require, until, write_tree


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


@pytest.fixture
def machine(tmp_path, spawn):
    """Boots a container under systemd, and runs shell commands in it."""
    need("systemd-nspawn", "nsenter", "/lib/systemd/systemd")
    need_two_cpus()
    require(os.geteuid() == 0, "root, to boot a container")
    own = "python{}.{}".format(*sys.version_info)
    require(Path("/usr/bin/python3").resolve().name == own, "Debian's Python version")
    # This machine's programs, which it changes only in a copy, with an /etc in which no service is enabled.
    tree = tmp_path / "tree"
    files = {
        "etc/os-release": Path("/etc/os-release").read_text(),
        "etc/machine-id": "1" * 32 + "\n",
        "etc/passwd": "root:x:0:0::/root:\nnobody:x:65534:65534::/:\n",
        "etc/group": "root:x:0:\nnogroup:x:65534:\n",
        "../changed/dpkg/statoverride": "",
    }
    write_tree(tree, files)
    for folder in ("usr", "var/log", "var/lib/dpkg", "etc/systemd/system", "../changed/usr", "../shared"):
        (tree / folder).mkdir(parents=True, exist_ok=True)
    for link in filter(Path.is_symlink, map(Path, ("/bin", "/sbin", "/lib", "/lib64"))):
        (tree / link.name).symlink_to(link.readlink())
    mounts = [
        f"--overlay=/usr:{tmp_path}/changed/usr:/usr",
        f"--overlay=/var/lib/dpkg:{tmp_path}/changed/dpkg:/var/lib/dpkg",
        f"--bind-ro={tmp_path}/shared:/opt/shared",
        f"--bind-ro={ROOT}:/opt/source/trimtab",
        f"--bind-ro={sysconfig.get_path('purelib')}:/opt/libraries",
    ]
    options = ["--private-network", "--register=no", "--keep-unit", "--console=passive", *mounts]
    nspawn = spawn(["systemd-nspawn", "-qD", tree, *options, "-b", "--", "--unit=basic.target"])
    init = until(lambda: [child for child in nspawn.children() if child.name() == "systemd"])[0]

    def run(script, status=0):
        enter = ["nsenter", f"-t{init.pid}", "-a", "env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"]
        done = subprocess.run([*enter, "sh", "-ec", script], capture_output=True, text=True, timeout=180)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout

    until(lambda: run("systemctl is-system-running", None).strip() in ("running", "degraded"), 60)
    yield run
    print(run("journalctl -u 'trimtab*' -u job | tail -40; ps -ef", None))
    init.send_signal(signal.SIGRTMIN + 14)  # power off at once
    nspawn.wait(30)
