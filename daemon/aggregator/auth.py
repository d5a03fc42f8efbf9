"""The aggregator's TCP socket. Only the holder of an allowed key gets a message through, and only so fast."""

import contextlib
import logging
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

import psutil
import zmq
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from ...core import clock, messages
from ...core.errors import UserError
from ...core.keys import AGGREGATOR, Key, Secret, allowed_keys, read_secret
from ...core.messages import AnyMessage
from ..transport import zeromq
from ..transport.throttle import LEAST_MESSAGE_SECONDS, Throttle
from .audit import Audit

log = logging.getLogger(__name__)

KEYS_SECONDS = 1.0
GUARD_SECONDS = 0.1
# ZeroMQ bounds each part of a message but not their number. So when memory grows by this much, any connection
# that has sent far more than it has delivered is cut.
GUARD_GROWTH_BYTES = 32 * 2**20
MAX_UNDELIVERED_BYTES = messages.MAX_MESSAGE_BYTES + 16 * 2**20
MAX_FIRST_BYTES = 8 * 2**20
# What ZMTP and CURVE add to a message, at most.
ENVELOPE_BYTES = 42
_MAKE_KEYS = "run `trimtab keys make NODE`, with --system for the system's service"
_BYTES_RECEIVED = struct.Struct("128xQ")  # tcpi_bytes_received, in struct tcp_info


def check_keys(endpoint: str, folder: Path | None) -> Secret:
    if folder is None or not (folder / f"{AGGREGATOR}.secret").exists():
        where = f"in {folder}" if folder else "yet"
        raise UserError(f"{endpoint} needs keys, and there are none {where}; {_MAKE_KEYS}")
    secret, (keys, problems) = read_secret(folder / f"{AGGREGATOR}.secret"), allowed_keys(folder)
    if not keys:
        raise UserError(next(iter(problems), f"{folder} allows no keys; {_MAKE_KEYS}"))
    return secret


class CurveAuth:
    """The TCP socket, with its ZAP handler and its limits for each key."""

    def __init__(self, endpoint: str, folder: Path, audit: Audit) -> None:
        secret = check_keys(endpoint, folder)
        self._folder, self._audit, self._throttle = folder, audit, Throttle()
        self._keys: dict[str, Key] = {}
        self._stamp: object = None
        self._keys_due = self.next_due = 0.0
        self._zap = zmq.Context.instance().socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self.router = zeromq.listen(endpoint, secret)
        self._monitor = self.router.get_monitor_socket(
            zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
        )
        self.sockets = self._zap, self._monitor, self.router
        self._delivered: dict[int, int] = {}
        """Bytes, by each connection's descriptor."""
        self._process, self._resident = psutil.Process(), 0

    def read_keys(self, now: float, *, surely: bool = False) -> None:
        """Making or revoking a key changes its folder."""
        self._keys_due = now + KEYS_SECONDS
        try:
            stamp = (self._folder / "allowed").stat().st_ctime_ns
        except OSError:
            stamp = None
        if surely or stamp != self._stamp or stamp is None:
            keys, problems = allowed_keys(self._folder)
            self._stamp, self._keys = stamp, {key.public: key for key in keys}
            for problem in problems:
                log.error("%s", problem)

    def drain(self) -> Iterator[tuple[bytes, Key, AnyMessage]]:
        """Call on every turn of the loop. The time that each message takes to handle is charged to its
        key."""
        if (now := clock.now()) >= self._keys_due:
            self.read_keys(now)
        self._follow_connections(now)
        self._authenticate(now)
        for _ in range(zeromq.BURST):
            began = clock.now()
            try:
                peer, frame = self.router.recv(zmq.NOBLOCK), self.router.recv(copy=False)
            except zmq.Again:
                break
            parts, size = 1, len(frame) + ENVELOPE_BYTES
            while self.router.rcvmore:
                parts, size = parts + 1, size + len(self.router.recv()) + ENVELOPE_BYTES
            if (descriptor := int(frame.get(zmq.SRCFD))) in self._delivered:
                self._delivered[descriptor] += size
            if (key := self._keys.get(public := str(frame.get("User-Id")))) is None:
                self._audit.refuse(now, f"key {public}", "key", "the key has been revoked")
                self._cut(descriptor)
            elif not self._throttle.allows(began, key.name):
                self._audit.refuse(now, f"node {key.name}", "flood", "it sends too much")
                self._cut(descriptor)
            else:
                if parts == 1 and (message := messages.decode(frame.bytes)):
                    yield peer, key, message
                else:
                    self._audit.refuse(now, f"node {key.name}", "malformed", "the message is malformed")
                self._throttle.charge(began, key.name, max(clock.now() - began, LEAST_MESSAGE_SECONDS))
        if now >= self.next_due:
            self._guard(now)

    def _authenticate(self, now: float) -> None:
        """ZeroMQ's authentication protocol, RFC 27. CURVE alone would admit any key."""
        while self._zap.poll(0):
            version, request, domain, address, _, mechanism, *credentials = self._zap.recv_multipart()
            sound = (domain, mechanism, [*map(len, credentials)]) == (zeromq.ZAP_DOMAIN, b"CURVE", [32])
            public = z85.encode(credentials[0]) if sound else b""
            if not (allowed := public.decode() in self._keys):
                self._audit.refuse(
                    now, address.decode(errors="replace"), "key", f"unknown key {public.decode()}"
                )
            self._zap.send_multipart([version, request, b"200" if allowed else b"400", b"", public, b""])

    def _follow_connections(self, now: float) -> None:
        while self._monitor.poll(0):
            event = parse_monitor_message(self._monitor.recv_multipart())
            if event["event"] == zmq.EVENT_ACCEPTED:
                self._delivered[int(event["value"])] = 0
            elif event["event"] == zmq.EVENT_DISCONNECTED:
                self._delivered.pop(int(event["value"]), None)
            else:
                self._audit.refuse(
                    now, "a stranger", "key", "it has no key, or the wrong one for this aggregator"
                )

    def _guard(self, now: float) -> None:
        self.next_due, resident = now + GUARD_SECONDS, self._process.memory_info().rss
        self._resident = min(self._resident, resident)
        if resident - self._resident < GUARD_GROWTH_BYTES:
            return
        self._resident = resident
        for descriptor, delivered in list(self._delivered.items()):
            with contextlib.suppress(OSError, struct.error), _borrowed(descriptor) as connection:
                info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
                if _BYTES_RECEIVED.unpack(info)[0] - delivered > (
                    MAX_UNDELIVERED_BYTES if delivered else MAX_FIRST_BYTES
                ):
                    self._audit.refuse(
                        now, str(connection.getpeername()[0]), "oversized", "its message does not end"
                    )
                    self._cut(descriptor)

    def _cut(self, descriptor: int) -> None:
        if self._delivered.pop(descriptor, None) is not None:
            with contextlib.suppress(OSError), _borrowed(descriptor) as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.router.disable_monitor()
        for opened in self.sockets:
            opened.close()


@contextlib.contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    """ZeroMQ's socket, which stays open."""
    copy = os.dup(descriptor)
    try:
        connection = socket.socket(fileno=copy)
    except OSError:
        os.close(copy)
        raise
    with connection:
        yield connection
