"""What real threads wait for."""

import builtins
import subprocess

import pytest
from support import python, until

from trimtab.core.identity import identify
from trimtab.sensors.descriptors import channels_within
from trimtab.sensors.mappings import AddressSpace, parse_pid_maps
from trimtab.sensors.tree import ProcessTree
from trimtab.sensors.waits import Cause, WaitReader

# For each: the call, the cause, and whether it has no timeout.
CALLS = {
    "sleep": ("time.sleep(99)", Cause.TIMER, False),
    "lock": ("lock.acquire()", Cause.LOCK, True),
    "timed lock": ("lock.acquire(timeout=99)", Cause.LOCK, False),
    "own pipe": ("os.read(pipe[0], 1)", Cause.CHANNEL, True),
    "stdin": ("os.read(0, 1)", Cause.CHANNEL, True),
    "socket pair": ("select.select([pair[0]], [], [])", Cause.CHANNEL, True),
    "terminal": ("os.read(os.openpty()[1], 1)", Cause.INPUT, False),
    "accept": ("socket.create_server(('127.0.0.1', 0)).accept()", Cause.INPUT, False),
    "next request": ("idle[1].recv(1)", Cause.INPUT, False),
    "reply": ("asked[0].recv(1)", Cause.NETWORK, False),
    "reply with a timeout": ("timed.recv(1)", Cause.NETWORK, False),
    "event loop's reply": ("loop(asked[0])", Cause.NETWORK, False),
    "event loop's sleep": ("loop(idle[0])", Cause.TIMER, False),
    "child": ("subprocess.run(['sleep', '99'])", Cause.CHILD, True),
}
WAITERS = """
import os, select, socket, subprocess, sys, threading, time
lock, pipe, pair = threading.Lock(), os.pipe(), socket.socketpair()
lock.acquire()
server = socket.create_server(("127.0.0.1", 0))
idle, asked, other = [(socket.create_connection(server.getsockname()), server.accept()[0]) for _ in range(3)]
timed = other[0]
timed.settimeout(99)
time.sleep(0.05)
asked[0].send(b"?"), timed.send(b"?"), idle[1].send(b"!"), idle[0].recv(1)
def loop(connection):
    poll = select.epoll()
    poll.register(connection, select.EPOLLIN), poll.register(pipe[0], select.EPOLLIN)
    poll.poll(99)
threads = [threading.Thread(target=eval, args=[call, globals()]) for call in sys.argv[1:]]
for thread in threads:
    thread.start()
print(*(thread.native_id for thread in threads), flush=True)
"""


def threads_of(pid):
    tree = ProcessTree(identify(pid), None, ())
    tree.read_details(None)
    threads = {thread.tid: thread for thread in tree.threads}
    tree.close()
    return threads


@pytest.fixture
def waiters(spawn):
    calls = [call for call, *_ in CALLS.values()]
    process = spawn(python(WAITERS, *calls), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    tids = dict(zip(CALLS, map(int, process.stdout.readline().split()), strict=True))

    def read():
        threads, reader = threads_of(process.pid), WaitReader({})
        return {name: reader.read(threads[tid]) for name, tid in tids.items()}

    until(lambda: process.children() and all(w and w.cause != Cause.GIL for w in read().values()))
    return process, read


def test_each_wait_is_told_from_the_others(waiters):
    process, read = waiters
    expected = {name: (cause, endless) for name, (_, cause, endless) in CALLS.items()}
    until(lambda: read()["child"].cause == Cause.CHILD)
    waits = read()
    assert {name: (wait.cause, wait.endless) for name, wait in waits.items()} == expected
    assert waits["reply"].what.startswith("127.0.0.1:")
    inner = channels_within([process.pid])
    names = ("own pipe", "socket pair", "stdin")
    assert [waits[name].channels[0] in inner for name in names] == [True, True, False]


def test_without_the_right_to_trace_no_wait_is_called_endless_but_a_childs(waiters, monkeypatch):
    def refusing(path, *arguments, real=builtins.open, **options):
        if str(path).endswith("/syscall"):
            raise PermissionError
        return real(path, *arguments, **options)

    monkeypatch.setattr(builtins, "open", refusing)
    waits = until(lambda: (found := waiters[1]())["child"].cause == Cause.CHILD and found)
    names = ("sleep", "lock", "own pipe", "reply")
    assert [waits[name].cause for name in names] == [Cause.TIMER, Cause.LOCK, Cause.CHANNEL, Cause.NETWORK]
    assert [name for name, wait in waits.items() if wait.endless] == ["child"]


def test_the_gil_is_told_from_a_programs_own_lock(spawn):
    code = "import threading\ndef spin():\n while True: pass\nthreading.Thread(target=spin).start()\nspin()"
    pid = spawn(python(code)).pid

    def waits_for_gil():
        waits = map(WaitReader({}).read, threads_of(pid).values())
        return any(wait and wait.cause == Cause.GIL for wait in waits)

    assert until(waits_for_gil)


def test_the_interpreters_data_includes_its_bss_but_not_the_heap():
    space = AddressSpace(
        parse_pid_maps(
            b"1000-2000 rw-p 00001000 fe:00 7 /opt/my env/bin/python3.9\n2000-3000 rw-p 00000000 00:00 0\n"
            b"3000-4000 rw-p 00000000 00:00 0 [heap]\n"
        )
    )
    assert [space.in_python_data(address) for address in (0x1800, 0x2800, 0x3800, 0x9000)] == [1, 1, 0, 0]
