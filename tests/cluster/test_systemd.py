"""The shipped units, installed as docs/deployment.md says, in a container that boots under systemd-nspawn."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import CPUS, ROOT, need, need_two_cpus, require, until, write_tree

UNITS = ("trimtab-agent", "trimtab-aggregator")
LAUNCHER = "#!/opt/trimtab/bin/python\nfrom trimtab.clients.cli import main\nmain()\n"
SPINNERS = "taskset -pc {cpu} $$; spin() {{ while :; do :; done; }}; spin & echo $$ $! > /tmp/pids; spin"


@pytest.fixture
def machine(tmp_path, spawn):
    """Runs a shell command in the booted container."""
    need("systemd-nspawn", "nsenter", "/lib/systemd/systemd")
    need_two_cpus()
    require(os.geteuid() == 0, "root, to boot a container")
    require(
        Path("/usr/bin/python3").resolve().name == "python{}.{}".format(*sys.version_info),
        "Debian's Python version",
    )
    # This machine's /usr, read-only, with an /etc in which no service is enabled.
    tree = tmp_path / "tree"
    files = {"os-release": Path("/etc/os-release").read_text(), "machine-id": "1" * 32 + "\n"}
    files |= {
        "passwd": "root:x:0:0::/root:\nnobody:x:65534:65534::/:\n",
        "group": "root:x:0:\nnogroup:x:65534:\n",
    }
    write_tree(tree / "etc", files)
    for folder in ("usr", "opt/bin", "var/log", "etc/systemd/system"):
        (tree / folder).mkdir(parents=True)
    for link in filter(Path.is_symlink, map(Path, ("/bin", "/sbin", "/lib", "/lib64"))):
        (tree / link.name).symlink_to(link.readlink())
    binds = [
        "/usr",
        f"{tree}/opt/bin:/usr/local/bin",
        f"{ROOT}:/opt/source/trimtab",
        f"{sysconfig.get_path('purelib')}:/opt/libraries",
    ]
    boot = [
        "systemd-nspawn",
        "-qD",
        tree,
        "--private-network",
        "--register=no",
        "--keep-unit",
        "--console=passive",
    ]
    nspawn = spawn([*boot, *(f"--bind-ro={bind}" for bind in binds), "-b", "--", "--unit=basic.target"])
    init = until(lambda: [child for child in nspawn.children() if child.name() == "systemd"])[0]

    def run(script, status=0):
        enter = ["nsenter", f"-t{init.pid}", "-a", "env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"]
        done = subprocess.run([*enter, "sh", "-ec", script], capture_output=True, text=True, timeout=60)
        assert status in (None, done.returncode), done.stderr + run(
            "journalctl -u 'trimtab*' | tail -40", None
        )
        return done.stdout

    until(lambda: run("systemctl is-system-running", None).strip() in ("running", "degraded"), 60)
    run("python3 -m venv --without-pip /opt/trimtab")
    (next(tree.glob("opt/trimtab/lib/*/site-packages")) / "shared.pth").write_text(
        "/opt/libraries\n/opt/source\n"
    )
    (tree / "opt/bin/trimtab").write_text(LAUNCHER)
    (tree / "opt/bin/trimtab").chmod(0o755)
    yield run
    print(run("journalctl -u 'trimtab*' -u job | tail -40; ps -ef", None))
    init.send_signal(signal.SIGRTMIN + 14)  # power off at once
    nspawn.wait(30)


def test_the_units_start_repair_another_users_job_and_undo_after_a_kill(machine):
    machine("/opt/source/trimtab/systemd/install.sh; trimtab keys make --system $(uname -n | cut -d. -f1)")
    machine(
        r"sed -i 's/# listen: /listen: /; s/# connect: tcp:..head/connect: tcp:\/\/127.0.0.1/'"
        r" /etc/trimtab/trimtab.yaml"
    )
    machine("systemctl enable --now trimtab-aggregator trimtab-agent")
    for unit in UNITS:
        assert (
            float(re.search(r"level for .*: ([\d.]+)", machine(f"systemd-analyze security {unit}"))[1]) <= 2.5
        )
    shown = machine("systemctl show trimtab-agent -p SubState -p WatchdogTimestampMonotonic -p MainPID")
    state = dict(line.split("=") for line in shown.split())
    assert (state["SubState"], int(state["WatchdogTimestampMonotonic"]) > 0) == ("running", True)
    checks = {check["name"]: check["ok"] for check in json.loads(machine("trimtab doctor --json"))}
    assert (checks["other users' pinning"], checks["other users' time slices"]) == (True, False)

    def masks():
        script = "for pid in $(cat /tmp/pids); do sed -n 's/Cpus_allowed_list://p' /proc/$pid/status; done"
        return machine(script, None).split()

    machine(f"echo '{SPINNERS.format(cpu=CPUS[0])}' > /opt/spinners")
    machine("systemd-run --unit job --uid nobody -E HOME=/tmp/home trimtab run sh /opt/spinners")
    until(lambda: masks() == list(map(str, CPUS)))
    assert machine(f"stat -c %U /proc/{state['MainPID']}") == "trimtab\n"
    until(lambda: '"owner": "nobody"' in machine("cat /var/lib/trimtab/audit.log"))

    machine(
        "echo 'agent: [' > /tmp/bad; cp /etc/trimtab/trimtab.yaml /tmp/good; cp /tmp/bad"
        " /etc/trimtab/trimtab.yaml"
    )
    machine("systemctl reload trimtab-agent", 1)
    machine("cp /tmp/good /etc/trimtab/trimtab.yaml; systemctl reload trimtab-agent trimtab-aggregator")
    assert machine("systemctl show trimtab-agent -P MainPID").strip() == state["MainPID"]

    machine(f"kill -9 {state['MainPID']}")
    until(lambda: masks() == [str(CPUS[0])] * 2)
    until(lambda: "undid 1 leases" in machine("journalctl -u trimtab-agent"))
    until(lambda: machine("systemctl is-active trimtab-agent", None) == "active\n")
    machine("systemctl stop job; trimtab run sleep 1; trimtab report last")
    machine("systemctl stop trimtab-agent trimtab-aggregator")
    assert machine(f"systemctl show {' '.join(UNITS)} -P Result").split() == ["success"] * 2
