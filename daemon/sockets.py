"""ZeroMQ sockets as trimtab uses them, and how local agents and aggregators are found."""

import os
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

import zmq

from ..core import messages
from ..core.errors import UserError
from ..core.messages import AnyMessage, Message

Socket = zmq.Socket[bytes]
# How many messages one socket may deliver before the loop turns to its other work.
BURST = 256


def service_endpoint(runtime: Path, role: str) -> str:
    return f"ipc://{runtime}/{role}.sock"


def own_endpoint(runtime: Path, role: str, pid: int) -> str:
    """Every aggregator listens on one of these, and so does a private agent."""
    return f"ipc://{runtime}/{role}-{pid}.sock"


def socket_path(endpoint: str) -> Path:
    if not endpoint.startswith("ipc://") or endpoint[6:7] in ("", "@", "*"):
        raise UserError(f"'{endpoint}' is not supported; use a local socket, such as ipc:///tmp/trimtab.sock")
    path = Path(endpoint.removeprefix("ipc://"))
    if len(os.fsencode(path)) > zmq.IPC_PATH_MAX_LEN:
        raise UserError(f"{path} is too long for a socket; keep it to {zmq.IPC_PATH_MAX_LEN} bytes")
    return path


def listening(endpoint: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(os.fspath(socket_path(endpoint))) == 0


def local_aggregators(runtime: Path) -> list[str]:
    return [endpoint for path in runtime.glob("aggregator-*.sock") if listening(endpoint := f"ipc://{path}")]


def sweep(runtime: Path) -> None:
    """Removes the sockets of processes that were killed."""
    for path in runtime.glob("*-*.sock"):
        if not Path("/proc", path.stem.rpartition("-")[2]).exists():
            path.unlink(missing_ok=True)


def _open(kind: int) -> Socket:
    opened = zmq.Context.instance().socket(kind)
    opened.linger = 200
    opened.maxmsgsize = messages.MAX_MESSAGE_BYTES
    return opened


def listen(*endpoints: str) -> Socket:
    router = _open(zmq.ROUTER)
    router.router_mandatory = True  # or else it drops messages in silence
    for endpoint in endpoints:
        path = socket_path(endpoint)
        # libzmq removes whatever is at the path, even a file or a live socket.
        if listening(endpoint):
            raise UserError(f"something already listens on {endpoint}; stop it, or choose another")
        if path.exists() and not path.is_socket():
            raise UserError(f"{path} exists and is not a socket; choose another path")
        # Whoever can connect can steer jobs, so only the owner may.
        umask = os.umask(0o177)
        try:
            router.bind(endpoint)
        except zmq.ZMQError as error:
            raise UserError(
                f"cannot listen on {endpoint} ({os.strerror(error.errno or 0)}); choose another"
            ) from None
        finally:
            os.umask(umask)
    return router


def stop_listening(router: Socket, *endpoints: str) -> None:
    for endpoint in endpoints:
        socket_path(endpoint).unlink(missing_ok=True)
    router.close()


def connect(endpoint: str, *, queue: bool) -> Socket:
    """Without `queue`, sending fails while the peer is away, so that nothing stale piles up."""
    socket_path(endpoint)
    dealer = _open(zmq.DEALER)
    dealer.immediate = not queue
    dealer.reconnect_ivl, dealer.reconnect_ivl_max = 5, 1000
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


def stop_descriptor() -> int:
    """A descriptor that becomes readable on SIGTERM, SIGINT or SIGHUP."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: None)
    return readable


def only_hung_up(descriptor: int) -> bool:
    """Whether a readable descriptor of signals holds none but SIGHUP, which has a service reload."""
    return set(os.read(descriptor, 4096)) == {signal.SIGHUP}
