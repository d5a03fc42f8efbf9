"""The sockets of this network namespace, by sock_diag(7). It needs no privilege."""

import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20
_REQUEST, _DUMP = 0x1, 0x300
_ESTABLISHED, _SYN_SENT, _LISTEN = 1, 2, 10
_INET_DIAG_INFO, _UNIX_DIAG_PEER, _UDIAG_SHOW_PEER = 2, 2, 4
_HEADER = struct.Struct("IHHII")
_INET_MESSAGE_BYTES, _UNIX_MESSAGE_BYTES = 72, 16
# Where tcpi_last_data_sent is in struct tcp_info. tcpi_last_data_recv is two words on.
_LAST_DATA_SENT = 44


class Connection(NamedTuple):
    """A TCP socket that is connected, or is trying to be."""

    peer: str
    accepted: bool
    """Whether this end is the server's."""
    sent_ms_ago: int
    received_ms_ago: int


def _ask(request: bytes, flags: int) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as link:
        link.settimeout(1)
        link.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, flags, 0, 0) + request)
        while data := link.recv(65536):
            while data:
                length, kind, *_ = _HEADER.unpack_from(data)
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end, or an error
                    return
                yield data[_HEADER.size : length]
                data = data[(length + 3) & ~3 :]
            if not flags & _DUMP:
                return


def _attributes(data: bytes) -> dict[int, bytes]:
    found = {}
    while len(data) >= 4:
        length, kind = struct.unpack_from("HH", data)
        found[kind] = data[4:length]
        data = data[max((length + 3) & ~3, 4) :]
    return found


def tcp_connections() -> dict[int, Connection]:
    """By inode. The kernel walks its whole table for this, which takes about a millisecond."""
    states = 1 << _ESTABLISHED | 1 << _SYN_SENT | 1 << _LISTEN
    messages = [
        message
        for family in (socket.AF_INET, socket.AF_INET6)
        for message in _ask(
            struct.pack("BBBxI48x", family, socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), states),
            _REQUEST | _DUMP,
        )
    ]
    listening = {message[4:6] for message in messages if message[1] == _LISTEN}
    connections = {}
    for message in messages:
        family, state = message[:2]
        info = _attributes(message[_INET_MESSAGE_BYTES:]).get(_INET_DIAG_INFO)
        if state == _LISTEN or not info:
            continue
        host = socket.inet_ntop(family, message[24 : 28 if family == socket.AF_INET else 40])
        host = host.removeprefix("::ffff:")
        port = int.from_bytes(message[6:8], "big")
        sent, _, received = struct.unpack_from("3I", info, _LAST_DATA_SENT)
        (inode,) = struct.unpack_from("I", message, 68)
        peer = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        connections[inode] = Connection(
            peer, message[4:6] in listening, 0 if state == _SYN_SENT else sent, received
        )
    return connections


def unix_peer(inode: int) -> int | None:
    """The inode at the other end of a Unix socket."""
    no_cookie = 2**32 - 1
    request = struct.pack(
        "BxxxIIIII", socket.AF_UNIX, no_cookie, inode, _UDIAG_SHOW_PEER, no_cookie, no_cookie
    )
    for message in _ask(request, _REQUEST):
        if peer := _attributes(message[_UNIX_MESSAGE_BYTES:]).get(_UNIX_DIAG_PEER):
            return struct.unpack("I", peer)[0]
    return None
