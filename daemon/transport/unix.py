"""Unix sockets for local clients: each message is a length, and then MessagePack.

The kernel says who each caller is. These are not ZeroMQ's, which would buffer any user's endless message.
"""

import contextlib
import os
import select
import socket
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ...core import clock, messages
from ...core.errors import RefusalKind, RefusedError, UserError
from ...core.messages import AnyMessage, Message, Refused
from .throttle import LEAST_MESSAGE_SECONDS, Throttle

MAX_REQUEST_BYTES = 4 * 2**20
MAX_ANSWER_BYTES = 2**28
# For each user but the service's own.
MAX_CONNECTIONS = 1024
MAX_HELD_BYTES = 64 * 2**20
MAX_PATH_BYTES = 107
BURST = 64
SEND_SECONDS = 10
_LENGTH = struct.Struct(">I")
_CREDENTIALS = struct.Struct("iII")


class Caller(NamedTuple):
    """Who is on a connection, as the kernel gives it."""

    connection: int
    pid: int
    uid: int


def _credentials(connection: socket.socket) -> tuple[int, int, int]:
    """The peer's PID, uid and gid."""
    return _CREDENTIALS.unpack(
        connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )


def listening_pid(path: Path) -> int | None:
    """The PID that listens on a stream socket; 0 if it is in another PID namespace."""
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.settimeout(1)
        probe.connect(os.fspath(path))
        return _credentials(probe)[0]
    return None


def answers(path: Path) -> bool:
    return listening_pid(path) is not None


def clear_path(path: Path) -> None:
    if len(os.fsencode(path)) > MAX_PATH_BYTES:
        raise UserError(f"{path} is too long for a socket; keep it to {MAX_PATH_BYTES} bytes")
    if answers(path):
        raise UserError(f"something already listens on {path}; stop it, or choose another")
    if path.exists() and not path.is_socket():
        raise UserError(f"{path} exists and is not a socket; choose another path")
    path.unlink(missing_ok=True)


def listen(path: Path, *, public: bool = False) -> socket.socket:
    """A socket that is not `public` is kept to its owner by the folder that it is in."""
    clear_path(path)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    listener.bind(os.fspath(path))
    path.chmod(0o666 if public else 0o600)
    listener.listen(MAX_CONNECTIONS)
    return listener


def _framed(message: Message | bytes) -> bytes:
    data = message if isinstance(message, bytes) else messages.encode(message)
    return _LENGTH.pack(len(data)) + data


def _unframe(buffer: bytearray, most: int) -> Iterator[AnyMessage]:
    """Takes the whole messages out. Raises RefusedError at a bad one."""
    while len(buffer) >= _LENGTH.size:
        if (length := _LENGTH.unpack_from(buffer)[0]) > most:
            raise RefusedError("oversized", "the message is oversized")
        if len(buffer) < (end := _LENGTH.size + length):
            return
        message = messages.decode(bytes(buffer[_LENGTH.size : end]))
        del buffer[:end]
        if message is None:
            raise RefusedError("malformed", "the message is malformed")
        yield message


@dataclass
class _Connection:
    """One client's socket and buffers."""

    caller: Caller
    socket: socket.socket
    received: bytearray = field(default_factory=bytearray)
    unsent: bytearray = field(default_factory=bytearray)
    held: int = 0


class UnixServer:
    """The serving end. It never blocks. Poll its `fileno`, and then call `drain`."""

    def __init__(self, listener: socket.socket, refuse: Callable[[int, RefusalKind, str], object]) -> None:
        """`refuse` is told the uid, the kind and the reason."""
        self._listener, self._refuse, self._path = listener, refuse, Path(listener.getsockname())
        self._poll = select.epoll()
        self._poll.register(listener, select.EPOLLIN)
        self.fileno = self._poll.fileno
        self._connections: dict[int, _Connection] = {}
        """By descriptor."""
        self._by_caller: dict[Caller, _Connection] = {}
        self._counts: Counter[int] = Counter()
        self._held: Counter[int] = Counter()
        self._numbers, self._throttle, self._own = count(), Throttle(), os.geteuid()

    def drain(self) -> Iterator[tuple[Caller, AnyMessage]]:
        """The time that each message takes to handle is charged to its user."""
        for descriptor, events in self._poll.poll(0, BURST):
            if descriptor == self._listener.fileno():
                self._accept()
            elif connection := self._connections.get(descriptor):
                if events & select.EPOLLOUT:
                    self._flush(connection)
                if events & ~select.EPOLLOUT and connection.caller in self._by_caller:
                    yield from self._read(connection)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            for _ in range(BURST):
                accepted = self._listener.accept()[0]
                accepted.setblocking(False)
                pid, uid, _ = _credentials(accepted)
                connection = self._connections[accepted.fileno()] = _Connection(
                    Caller(next(self._numbers), pid, uid), accepted
                )
                self._by_caller[connection.caller] = connection
                self._poll.register(accepted, select.EPOLLIN)
                self._counts[uid] += 1
                if self._counts[uid] > MAX_CONNECTIONS and uid != self._own:
                    self._reject(connection, "flood", f"one user may have {MAX_CONNECTIONS} connections")

    def _read(self, connection: _Connection) -> Iterator[tuple[Caller, AnyMessage]]:
        try:
            data = connection.socket.recv(2**18)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._hang_up(connection)
            return
        connection.received += data
        uid = connection.caller.uid
        began = clock.now()
        found = _unframe(connection.received, MAX_REQUEST_BYTES)
        while connection.caller in self._by_caller:
            try:
                message = next(found, None)
            except RefusedError as error:
                self._reject(connection, error.kind, str(error))
                return
            if message is None:
                self._account(connection)
                return
            if uid != self._own and not self._throttle.allows(began, uid):
                self._reject(connection, "flood", "too many requests; wait a few seconds")
                return
            yield connection.caller, message
            self._throttle.charge(began, uid, max((ended := clock.now()) - began, LEAST_MESSAGE_SECONDS))
            began = ended

    def send(self, caller: Caller, message: Message | bytes) -> None:
        if connection := self._by_caller.get(caller):
            connection.unsent += _framed(message)
            self._flush(connection)

    def _flush(self, connection: _Connection) -> None:
        try:
            del connection.unsent[: connection.socket.send(connection.unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._hang_up(connection)
            return
        self._poll.modify(connection.socket, select.EPOLLIN | (select.EPOLLOUT if connection.unsent else 0))
        self._account(connection)

    def _account(self, connection: _Connection) -> None:
        uid, held = connection.caller.uid, len(connection.received) + len(connection.unsent)
        self._held[uid] += held - connection.held
        connection.held = held
        if self._held[uid] > MAX_HELD_BYTES and uid != self._own:
            self._reject(connection, "flood", "too much is waiting to be sent or read")

    def _reject(self, connection: _Connection, kind: RefusalKind, reason: str) -> None:
        self._refuse(connection.caller.uid, kind, reason)
        with contextlib.suppress(OSError):
            if not connection.unsent:
                connection.socket.send(_framed(Refused(reason, kind)), socket.MSG_NOSIGNAL)
        self._hang_up(connection)

    def _hang_up(self, connection: _Connection) -> None:
        del self._connections[connection.socket.fileno()], self._by_caller[connection.caller]
        self._counts[connection.caller.uid] -= 1
        self._held[connection.caller.uid] -= connection.held
        self._poll.unregister(connection.socket)
        connection.socket.close()

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._listener.close()
        for connection in list(self._connections.values()):
            with contextlib.suppress(OSError):
                connection.socket.settimeout(0.2)
                connection.socket.sendall(connection.unsent, socket.MSG_NOSIGNAL)
            self._hang_up(connection)
        self._poll.close()


class UnixClient:
    """The calling end. A server that has gone leaves it `closed`, and raises nothing."""

    def __init__(self, path: Path) -> None:
        self.closed = False
        self._socket, self._received = socket.socket(socket.AF_UNIX), bytearray()
        self._socket.settimeout(SEND_SECONDS)
        self.fileno = self._socket.fileno
        try:
            self._socket.connect(os.fspath(path))
        except OSError:
            self.closed = True

    def send(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # what it said before it hung up is still to be read
            self._socket.sendall(_framed(message), socket.MSG_NOSIGNAL)

    def receive(self, seconds: float = 0.0) -> list[AnyMessage]:
        """The messages that have come. It waits this long for the first."""
        deadline, poll, found = clock.now() + seconds, select.poll(), []
        poll.register(self._socket, select.POLLIN)
        while not self.closed and poll.poll(0 if found else 1000 * max(deadline - clock.now(), 0)):
            try:
                self._received += (data := self._socket.recv(2**20))
                found += _unframe(self._received, MAX_ANSWER_BYTES)
            except (OSError, RefusedError):
                data = b""
            self.closed = not data
        return found

    def close(self) -> None:
        self._socket.close()
