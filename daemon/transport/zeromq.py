"""ZeroMQ sockets as trimtab uses them, between agents and aggregators."""

import errno
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

import zmq

from ...core import messages
from ...core.errors import UserError
from ...core.keys import Secret
from ...core.messages import AnyMessage, Message
from .unix import MAX_PATH_BYTES, clear_path

Socket = zmq.Socket[bytes]
# How many messages one socket may deliver before the loop turns to its other work.
BURST = 256
ZAP_DOMAIN = b"trimtab"
# A connection whose peer has not answered for this long is dropped.
DEAD_SECONDS = 30


def is_tcp(endpoint: str) -> bool:
    """Raises UserError for an endpoint that is neither that nor a local socket."""
    if (match := re.fullmatch(r"tcp://([\w.*-]+|\[[0-9A-Fa-f:]+\]):(\d{1,5})", endpoint, re.ASCII)) and (
        0 < int(match[2]) < 65536
    ):
        return True
    if not endpoint.startswith("ipc://") or endpoint[6:7] in ("", "@", "*"):
        raise UserError(
            f"'{endpoint}' is no endpoint; write it like tcp://head:9776 or ipc:///tmp/trimtab.sock"
        )
    if len(os.fsencode(endpoint[6:])) > MAX_PATH_BYTES:
        raise UserError(f"{endpoint[6:]} is too long for a socket; keep it to {MAX_PATH_BYTES} bytes")
    return False


def _is_ipv6(endpoint: str) -> bool:
    """With its `ipv6` option ZeroMQ tries only a name's IPv6 address, so IPv4 goes first if there is one."""
    host = endpoint.removeprefix("tcp://").rpartition(":")[0]
    if host == "*":  # an IPv6 socket takes both families, and ZeroMQ falls back where there is no IPv6
        return True
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):  # an interface's name, or one that does not resolve yet
        return False
    return all(family == socket.AF_INET6 for family, *_ in found)


def _open(kind: int, endpoint: str) -> Socket:
    opened = zmq.Context.instance().socket(kind)
    opened.linger = 200
    opened.maxmsgsize = messages.MAX_MESSAGE_BYTES
    if is_tcp(endpoint):
        # ZeroMQ's own heartbeats abort a process whose queue is full.
        opened.tcp_keepalive = 1
        opened.tcp_keepalive_idle = DEAD_SECONDS
        opened.tcp_maxrt = 1000 * DEAD_SECONDS
        opened.ipv6 = _is_ipv6(endpoint)
    return opened


def listen(endpoint: str, secret: Secret | None = None) -> Socket:
    """TCP takes a secret key, and a ZAP handler must already be bound."""
    router = _open(zmq.ROUTER, endpoint)
    router.router_mandatory = True  # or else it drops messages in silence
    if not is_tcp(endpoint):
        clear_path(Path(endpoint[6:]))  # libzmq removes whatever is at the path, even a file or a live socket
    elif secret is None:
        raise UserError(f"{endpoint} needs keys")
    else:
        router.curve_server, router.curve_secretkey = True, secret.secret.encode()
        router.zap_domain, router.rcvhwm, router.backlog = ZAP_DOMAIN, 64, 4096
        router.set(zmq.ZAP_ENFORCE_DOMAIN, 1)
    # Whoever can connect to a local socket counts as an agent, so only the owner may.
    umask = os.umask(0o177)
    try:
        router.bind(endpoint)
    except zmq.ZMQError as error:
        reason = (
            "its host is no address of this machine"
            if error.errno == errno.ENODEV
            else os.strerror(error.errno or 0)
        )
        raise UserError(f"cannot listen on {endpoint} ({reason}); choose another") from None
    finally:
        os.umask(umask)
    return router


def stop_listening(router: Socket, endpoint: str) -> None:
    if not is_tcp(endpoint):
        Path(endpoint[6:]).unlink(missing_ok=True)
    router.close()


def connect(endpoint: str, secret: Secret | None, *, queue: bool) -> Socket:
    """Without `queue`, sending fails while the peer is away, so that nothing stale piles up."""
    dealer = _open(zmq.DEALER, endpoint)
    dealer.immediate = not queue
    dealer.reconnect_ivl, dealer.reconnect_ivl_max = 5, 1000
    if is_tcp(endpoint):
        if secret is None:
            raise UserError(f"{endpoint} needs a key")
        dealer.curve_serverkey, dealer.curve_secretkey = secret.aggregator.encode(), secret.secret.encode()
        dealer.curve_publickey, dealer.reconnect_ivl = secret.public.encode(), 200
        # Any peer may claim a routing id that is free, and be sent its messages. This one cannot be guessed.
        dealer.routing_id = b"a" + os.urandom(16)
    dealer.connect(endpoint)
    return dealer


def send(through: Socket, message: Message | bytes, peer: bytes | None = None) -> bool:
    """Never blocks. False if the peer is away or is not reading."""
    data = message if isinstance(message, bytes) else messages.encode(message)
    try:
        if peer is not None:
            through.send(peer, zmq.NOBLOCK | zmq.SNDMORE)
        through.send(data, zmq.NOBLOCK)
    except zmq.ZMQError:
        return False
    return True


def drain(source: Socket) -> Iterator[tuple[bytes, AnyMessage]]:
    """The waiting messages, each with its peer (on a listening socket). Malformed ones are dropped."""
    for _ in range(BURST):
        try:
            *envelope, data = source.recv_multipart(zmq.NOBLOCK)
        except zmq.Again:
            return
        if len(envelope) <= 1 and (message := messages.decode(data)) is not None:
            yield b"".join(envelope), message
