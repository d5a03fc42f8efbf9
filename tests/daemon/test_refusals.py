"""What the services turn away, while an honest agent goes on reporting."""

import contextlib
import json
import os
import pwd
import socket
import stat
import struct
from pathlib import Path

import numpy as np
import pytest
import zmq
from simulation import new_job
from support import TRIMTAB, free_port, refusal, require, trimtab, trimtab_json, until

from trimtab.core import messages, paths
from trimtab.core.frames.model import KEY
from trimtab.core.keys import Secret, read_secret
from trimtab.core.messages import PROTOCOL_VERSION, Batch, Command, Hello, Refused, Relay, Welcome
from trimtab.core.samples import Samples
from trimtab.daemon.reduction.reducer import Reducer
from trimtab.daemon.transport import unix, zeromq

KEYS = Path("home/keys")


class Served:
    def __init__(self, spawn, monkeypatch):
        self.endpoint, self.runtime = (
            f"tcp://127.0.0.1:{free_port()}",
            Path(os.environ["XDG_RUNTIME_DIR"], "run"),
        )
        self.runtime.mkdir()
        monkeypatch.setenv("TRIMTAB_SERVICE", str(self.runtime))
        trimtab("keys", "make", "node1", "node2")
        Path("settings.yaml").write_text(
            f"agent: {{node: node1, connect: '{self.endpoint}', key: home/keys/node1.secret}}"
        )
        listen = ["--listen", self.endpoint, "--keys", KEYS, "--metrics", "off"]
        self.aggregator = spawn([TRIMTAB, "aggregator", "--system", *listen])
        self.agent = spawn([TRIMTAB, "agent", "--system", "--config", "settings.yaml"])
        self.door = self.runtime / f"aggregator-{self.aggregator.pid}.sock"
        until(lambda: unix.answers(self.runtime / paths.AGENT_DOOR) and unix.answers(self.door))
        spawn([TRIMTAB, "run", "sleep", 999])
        self.job = until(lambda: ask_at(self.door, messages.ListJobs()).jobs)[0].key
        self.peers = []

    def peer(self, secret=None):
        self.peers.append(
            zeromq.connect(self.endpoint, secret or read_secret(KEYS / "node2.secret"), queue=True)
        )
        return self.peers[-1]

    def logged(self, kind, text=""):
        def lines():
            found = map(json.loads, Path("home/audit.log").read_text().splitlines())
            return [line for line in found if line.get("kind") == kind and text in line["text"]]

        return until(lines)


def ask(peer, message, seconds=5):
    zeromq.send(peer, message)
    return messages.decode(peer.recv()) if peer.poll(1000 * seconds) else None


def ask_at(door, message, user=None):
    """The kernel notes who a caller is when it connects."""
    os.seteuid(pwd.getpwnam(user).pw_uid if user else os.geteuid())
    try:
        line = unix.UnixClient(door)
    finally:
        os.seteuid(os.getuid())
    with contextlib.closing(line):
        line.send(message)
        return line.receive(5)[0]


@pytest.fixture
def served(spawn, monkeypatch):
    served = Served(spawn, monkeypatch)
    yield served
    for peer in served.peers:
        peer.close(linger=0)
    assert ask_at(served.door, Command(served.job, {"interval": "1"})).ok
    assert (served.aggregator.poll(), served.agent.poll()) == (None, None)


def test_keys_that_are_unknown_revoked_or_out_of_their_place(served):
    own, hello = read_secret(KEYS / "node2.secret"), Hello(PROTOCOL_VERSION, "node2", "s")
    public, secret = map(bytes.decode, zmq.curve_keypair())
    assert ask(served.peer(Secret("node2", public, secret, own.aggregator)), hello, 0.5) is None
    served.logged("key", "unknown key")

    peer = served.peer()
    assert "version 99" in ask(peer, Hello(99, "node2")).reason
    assert "cannot speak for node1" in ask(peer, Hello(PROTOCOL_VERSION, "node1", "s")).reason
    command = Command(served.job, {"pin": "0"}, admin=True)
    assert isinstance(ask(peer, command), Refused)
    relayed = ask(peer, Relay(PROTOCOL_VERSION, 1, 0, messages.encode(command)))
    assert "cannot steer" in messages.decode(relayed.answer).reason
    relayed = ask(peer, Relay(PROTOCOL_VERSION, 2, 0, messages.encode(messages.ListJobs())))
    assert messages.decode(relayed.answer).jobs == []
    assert isinstance(ask(peer, hello), Welcome)

    trimtab("keys", "revoke", "node2")
    until(lambda: ask(peer, hello, 0.2) is None)
    served.logged("key", "revoked")


def test_frames_that_are_malformed_oversized_or_endless_and_a_flood(served):
    peer = served.peer()
    assert isinstance(ask(peer, Hello(PROTOCOL_VERSION, "node2", "s", jobs=[new_job("a1")])), Welcome)
    peer.send(b"\xc1 no MessagePack")
    served.logged("malformed", "the message")
    zeromq.send(peer, Batch(1, [(64, KEY.to_bytes(2) + b"\xff" * 50)]))
    served.logged("malformed", "job a1")
    reducer, rows, frames = Reducer(1, {}), [f"t{i}" for i in range(4000)], []
    for time in range(300):
        reducer.add([Samples("threads", time + 1.0, rows, np.zeros((len(rows), 8)))])
        frames += reducer.flush().frames if time % 30 == 29 else []
    assert sum(len(frame) for _, frame in frames) < 50_000
    zeromq.send(peer, Batch(2, frames))
    served.logged("malformed", "expand past the limit")
    served.peer().send(bytes(messages.MAX_MESSAGE_BYTES + 1))
    served.peer().send_multipart([bytes(2**20)] * 300)
    served.logged("oversized")
    assert served.aggregator.memory_info().rss < 500 * 2**20

    flooder = served.peer()
    while "flood" not in Path("home/audit.log").read_text():
        for _ in range(2000):
            zeromq.send(flooder, messages.Counters([]))
        assert ask_at(served.door, Command(served.job)).ok


def test_local_users_are_known_by_their_credentials(served):
    require(os.geteuid() == 0, "root, to call as another user")
    served.runtime.parent.chmod(0o711)
    forged = Command(served.job, {"pin": "0"}, uid=0, admin=True)
    for door in (served.door, served.runtime / paths.AGENT_DOOR):
        assert ask_at(door, messages.ListJobs(), "nobody").jobs == []
        assert "another user's" in str(ask_at(door, forged, "nobody"))
        for junk in (b"\0\0\0\1\xc1", struct.pack(">I", 2**31)):
            with socket.socket(socket.AF_UNIX) as line:
                line.connect(str(door))
                line.sendall(junk)
                assert b"the message is" in line.recv(100)
    file = until(lambda: list(Path("home/runs").glob("*.trimtab")))[0].name
    assert "another user's" in ask_at(served.door, messages.Fetch(file, "records", 0), "nobody").reason
    assert until(lambda: len(served.logged("permission", "another user's")) == 3)


def test_tcp_needs_keys_and_keys_are_private():
    assert "trimtab keys make" in refusal("aggregator", "--listen", "tcp://127.0.0.1:9", "--check")
    made = trimtab_json("keys", "make", "node1")
    assert [stat.S_IMODE(Path(path).stat().st_mode) for path in (KEYS, *made)] == [0o700, 0o600, 0o600]
    assert "already has a key" in refusal("keys", "make", "node1")
    assert "cannot name a key" in refusal("keys", "make", "../node")
    assert [set(key) for key in trimtab_json("keys", "list")] == [{"name", "role", "public"}]
    (KEYS / "node1.secret").chmod(0o644)
    assert "chmod 600" in refusal(
        "agent", "--connect", "tcp://127.0.0.1:9", "--key", KEYS / "node1.secret", "--check"
    )
    trimtab("keys", "revoke", "node1")
    assert "allows no keys" in refusal("aggregator", "--listen", "tcp://127.0.0.1:9", "--check")
