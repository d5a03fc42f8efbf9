"""Several hosts on one machine, each in network, mount and host-name namespaces of its own."""

import json
import os
import pwd
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from support import ROOT, TRIMTAB, need, require, until

from trimtab.daemon.transport import unix

# Accounts that every Debian has.
OWNER, OTHER = "nobody", "daemon"
SERVICE = "sys"
TWO_SPINNERS = "taskset -pc {cpu} $$ > /dev/null; spin() {{ while [ ! -e {stop} ]; do :; done; }}; spin & "
TWO_SPINNERS += "echo $$ $! > {pids}.draft; mv {pids}.draft {pids}; spin; wait"


def as_user(user, capabilities=()):
    entry = pwd.getpwnam(user)
    kept = ",".join(f"+{name}" for name in capabilities)
    options = [f"--inh-caps={kept}", f"--ambient-caps={kept}"] if kept else []
    return ["setpriv", f"--reuid={entry.pw_uid}", f"--regid={entry.pw_gid}", "--clear-groups", *options]


def masks(pids):
    return [os.sched_getaffinity(int(pid)) for pid in pids.read_text().split()]


def _share_python(folder):
    """Shell commands that show Python and trimtab to the test's users, in this mount namespace alone."""
    shown = list(dict.fromkeys(Path(path).resolve() for path in (sys.base_prefix, ROOT, sys.prefix)))
    closed = {path: [p for p in path.parents if not p.stat().st_mode & 0o001][-1:] for path in shown}
    aside = {path: folder / f"aside{i}" for i, path in enumerate(shown) if closed[path]}
    commands = [c for path, to in aside.items() for c in (["mkdir", to], ["mount", "--bind", path, to])]
    commands += [
        ["mount", "-t", "tmpfs", "-o", "mode=755", "none", top] for top in {closed[p][0] for p in aside}
    ]
    commands += [
        c for path, at in aside.items() for c in (["mkdir", "-p", path], ["mount", "--move", at, path])
    ]
    return [shlex.join(map(str, command)) for command in commands]


class Host:
    def __init__(self, spawn, site, name):
        need("unshare", "nsenter", "ip", "setpriv")
        require(os.geteuid() == 0, "root, to make namespaces")
        self.name, self.folder, self._spawn = name, site / name, spawn
        self.folder.mkdir()
        self.folder.chmod(0o1777)
        self.runtime, self.state = self.folder / "run", self.folder / "state"
        steps = [
            f"hostname {name}",
            "ip link set lo up",
            *_share_python(self.folder),
            "echo up",
            "exec sleep 1d",
        ]
        holder = spawn(["unshare", "-n", "-u", "-m", "sh", "-ec", "; ".join(steps)], stdout=subprocess.PIPE)
        require(holder.stdout.readline() == "up\n", "the right to make namespaces")
        self.pid, self.variables = holder.pid, {}

    def command(self, *words, user="root", capabilities=()):
        own = self.folder / user
        if not own.exists():
            own.mkdir(0o700)
            os.chown(own, pwd.getpwnam(user).pw_uid, -1)
        variables = {
            "TRIMTAB_SERVICE": self.runtime,
            "TRIMTAB_HOME": own,
            "XDG_RUNTIME_DIR": own,
            "HOME": own,
        }
        settings = [f"{name}={value}" for name, value in (variables | self.variables).items()]
        enter = ["nsenter", f"-t{self.pid}", "-n", "-u", "-m"]
        return list(
            map(str, [*enter, *as_user(user, capabilities), "env", "-C", self.folder, *settings, *words])
        )

    def start(self, *words, user="root", capabilities=(), **options):
        return self._spawn(self.command(*words, user=user, capabilities=capabilities), **options)

    def run(self, *words, user="root", status=0):
        done = subprocess.run(
            self.command(*words, user=user),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def json(self, *words, user="root"):
        return json.loads(self.run(TRIMTAB, *words, "--json", user=user).stdout)

    def refusal(self, *words, user):
        return self.run(TRIMTAB, *words, user=user, status=2).stderr

    def serve(self, service, *options, variables=(), capabilities=()):
        """As the units do: under an account of its own, and with only the agent able to pin."""
        for option, value in pairwise(options):
            if option in ("--keys", "--key"):
                self.run("chown", "-R", SERVICE, Path(value) if option == "--keys" else Path(value).parent)
        process = self.start(
            "env", f"TRIMTAB_HOME={self.state}", *variables, TRIMTAB, service, "--system", *options,
            user=SERVICE, capabilities=["sys_nice", *capabilities] if service == "agent" else [],
        )  # fmt: skip
        door = "agent.sock" if service == "agent" else f"aggregator-{process.pid}.sock"
        until(lambda: unix.answers(self.runtime / door))
        return process

    def audit(self, **wanted):
        lines = map(json.loads, Path(f"/proc/{self.pid}/root{self.state}/audit.log").read_text().splitlines())
        return [line for line in lines if wanted.items() <= line.items()]

    def wire(self, other, number):
        """Gives this host's address, as the other sees it."""
        self.run("ip", "link", "add", f"to{number}", "type", "veth", "peer", "eth0", "netns", other.pid)
        for host, device, last in ((self, f"to{number}", 1), (other, "eth0", 2)):
            host.run(
                "sh", "-ec", f"ip addr add 10.77.{number}.{last}/24 dev {device}; ip link set {device} up"
            )
        return f"10.77.{number}.1"

    def cut(self):
        """Packets vanish, with no reset."""
        chains = "; ".join(
            f"add chain ip cut {hook} {{ type filter hook {hook} priority 0; policy drop; }}"
            for hook in ("input", "output")
        )
        self.run("nft", f"add table ip cut; {chains}")

    def heal(self):
        self.run("nft", "delete table ip cut")

    def spinners(self, name, cpu):
        """A command with two busy processes on one CPU, and the file that will hold their PIDs."""
        pids, script = self.folder / f"{name}.pids", self.folder / f"{name}.sh"
        script.write_text(TWO_SPINNERS.format(cpu=cpu, stop=self.folder / "stop", pids=pids))
        return f"sh {script}", pids
