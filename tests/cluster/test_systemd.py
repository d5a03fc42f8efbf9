"""The shipped units, installed from source and from the .deb, in a container that boots under systemd."""

import json
import os
import re
import time

import pytest
from stores import store_job
from support import CPUS, need, packaging_script, require, until

from trimtab.core.settings import WEEKDAYS

UNITS = ("trimtab-agent", "trimtab-aggregator")
LAUNCHER = "#!/opt/trimtab/bin/python\nfrom trimtab.clients.cli import main\nmain()\n"
SPINNERS = "taskset -pc {cpu} $$; spin() {{ while :; do :; done; }}; spin & echo $$ $! > /tmp/pids; spin"
STACKED, APART = [str(CPUS[0])] * 2, list(map(str, CPUS))


def start_services(machine):
    machine("trimtab keys make --system $(uname -n | cut -d. -f1)")
    machine(
        r"sed -i 's/# listen: /listen: /; s/# connect: tcp:..head/connect: tcp:\/\/127.0.0.1/'"
        r" /etc/trimtab/trimtab.yaml"
    )
    machine("systemctl enable --now trimtab-aggregator trimtab-agent")


def start_stacked_job(machine):
    machine(f"echo '{SPINNERS.format(cpu=CPUS[0])}' > /opt/spinners")
    machine("systemd-run --unit job --uid nobody -E HOME=/tmp/home trimtab run sh /opt/spinners")


def masks(machine):
    script = "for pid in $(cat /tmp/pids); do sed -n 's/Cpus_allowed_list://p' /proc/$pid/status; done"
    return machine(script, None).split()


def install_from_source(machine):
    machine("python3 -m venv --without-pip /opt/trimtab")
    machine("cd /opt/trimtab/lib/*/site-packages; printf '/opt/%s\\n' libraries source > shared.pth")
    machine(f"printf '{LAUNCHER}' | install /dev/stdin /usr/local/bin/trimtab")
    machine("/opt/source/trimtab/systemd/install.sh")


def test_the_units_start_repair_another_users_job_and_undo_after_a_kill(machine):
    install_from_source(machine)
    start_services(machine)
    for unit in UNITS:
        assert (
            float(re.search(r"level for .*: ([\d.]+)", machine(f"systemd-analyze security {unit}"))[1]) <= 2.5
        )
    shown = machine("systemctl show trimtab-agent -p SubState -p WatchdogTimestampMonotonic -p MainPID")
    state = dict(line.split("=") for line in shown.split())
    assert (state["SubState"], int(state["WatchdogTimestampMonotonic"]) > 0) == ("running", True)
    checks = {check["name"]: check["ok"] for check in json.loads(machine("trimtab doctor --json"))}
    assert (checks["other users' pinning"], checks["other users' time slices"]) == (True, False)

    start_stacked_job(machine)
    until(lambda: masks(machine) == APART)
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
    until(lambda: masks(machine) == STACKED)
    until(lambda: "undid 1 leases" in machine("journalctl -u trimtab-agent"))
    until(lambda: machine("systemctl is-active trimtab-agent", None) == "active\n")
    machine("systemctl stop job; trimtab run sleep 1; trimtab report last")
    machine("systemctl stop trimtab-agent trimtab-aggregator")
    assert machine(f"systemctl show {' '.join(UNITS)} -P Result").split() == ["success"] * 2


def mailed_digest(machine):
    """Of a job that idled for a day, from the installed aggregator to a mail server in the container."""
    store_job(1, folder="shared/runs", seconds=90000, used=0, age=100000)
    machine("install -o trimtab /opt/shared/runs/* /var/lib/trimtab/runs")
    machine("systemd-run --unit mail -E PYTHONPATH=/opt/libraries python3 -um aiosmtpd -nl 127.0.0.1:25")
    until(lambda: machine("ss -Hltn sport = 25"))
    now = time.gmtime()
    notify = f"notify: {{mail: '127.0.0.1:25', digest: {WEEKDAYS[now.tm_wday]}}}"
    machine(f'sed -i "s/# notify:/{notify}/" /etc/trimtab/trimtab.yaml')
    machine(f"systemctl set-environment TZ=NOON{now.tm_hour - 12:+}; systemctl restart trimtab-aggregator")
    return until(lambda: re.search(r"(?s)MESSAGE FOLLOWS.*END MESSAGE", machine("journalctl -u mail")), 60)[0]


@pytest.fixture
def debs():
    """Two releases of both packages, in the folder that the container sees as /opt/shared."""
    need("gcc", "ss", "dpkg-deb", "systemd-nspawn")
    require(os.geteuid() == 0, "root, to boot a container")
    packaging_script("""
        mkdir -p shared/1 shared/2
        $packages/wheel.sh ./source $(uname -m) .
        $packages/stage.sh *.whl staged
        for release in 1 2; do $packages/deb.sh staged 0.1.0-$release shared/$release; done
        rm -r staged
    """)


def test_the_deb_is_installed_upgraded_in_mid_job_rolled_back_and_removed(debs, machine):
    def as_user(command, status=0):
        return machine(f"cd /tmp; HOME=/tmp/own setpriv --reuid nobody {command} 2>&1", status)

    def agent():
        return machine("systemctl show trimtab-agent -P MainPID").strip()

    # A compute node's package is enough for a run and its report, and says what else needs.
    machine("dpkg --force-unsafe-io -i /opt/shared/1/trimtab-node_*")
    assert int(machine("dpkg-query -Wf '${Installed-Size}' trimtab-node")) * 1024 < 120e6
    start_stacked_job(machine)
    until(lambda: masks(machine) == APART)
    machine("systemctl stop job; rm /tmp/pids")
    assert "took" in as_user("trimtab run --profile -- python3 -c 'sum(range(10**8))'")
    assert "failed" not in as_user("trimtab report last")
    assert "install the package trimtab" in as_user("trimtab report last --html run.html", 2)

    machine("dpkg --force-unsafe-io -i /opt/shared/1/trimtab_*")
    as_user("trimtab report last --html run.html")
    start_services(machine)
    settings = machine("cat /etc/trimtab/trimtab.yaml")
    for release in (2, 1):
        start_stacked_job(machine)
        until(lambda: masks(machine) == APART)
        before = agent()
        machine(f"dpkg --force-unsafe-io -i /opt/shared/{release}/*")
        assert machine("dpkg-query -Wf '${Version}' trimtab") == f"0.1.0-{release}"
        assert (machine(f"systemctl is-active {' '.join(UNITS)}"), agent() != before) == (
            "active\n" * 2,
            True,
        )
        assert masks(machine) == STACKED  # it still runs, with its own settings
        assert machine("cat /etc/trimtab/trimtab.yaml") == settings
        machine("systemctl stop job; rm /tmp/pids")
    until(lambda: len(json.loads(machine("trimtab runs --json", None) or "[]")) == 2, every=0.5)
    assert "Subject: Your jobs wasted 50.0 core-hours this week" in mailed_digest(machine)

    start_stacked_job(machine)
    until(lambda: masks(machine) == APART)
    machine("dpkg --purge trimtab trimtab-node")
    assert masks(machine) == STACKED
    machine("test ! -e /opt/trimtab")
    assert machine("find /usr/bin /usr/lib/systemd /etc/systemd -name 'trimtab*'") == ""
    assert machine("find /var/lib/trimtab/runs -name '*.trimtab' | wc -l") == "4\n"
