"""Runs on file systems whose locks stay on one host, or are refused."""

import subprocess
from pathlib import Path

import pytest
from simulation import new_job
from support import build, python, trimtab, trimtab_json

from trimtab.core.records import Note
from trimtab.store.locking import journal_of
from trimtab.store.reader import Run
from trimtab.store.writer import RunWriter

# Makes every lock succeed unseen by others, as from another host; or fail with ERROR.
LOCKS = """
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>
int stand_in(int fd, int command, void *argument) __asm__("fcntl64");
int stand_in(int fd, int command, void *argument) {
    if (command != F_GETLK && command != F_SETLK && command != F_SETLKW && command != F_OFD_SETLK)
        return syscall(SYS_fcntl, fd, command, argument);
    if (command == F_GETLK) ((struct flock *)argument)->l_type = F_UNLCK;
    errno = ERROR;
    return ERROR ? -1 : 0;
}
"""
# Its small cache makes it write to the file itself long before it commits.
HALF_WAY = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA cache_size = 1")
db.execute("UPDATE records SET body = replace(body, 'old', 'new')")
print(flush=True)
input()
db.commit()
"""
COMMITS = """
import itertools, sys
from pathlib import Path
from trimtab.core.records import Note
from trimtab.store.reader import Run
from trimtab.store.writer import RunWriter
writer = RunWriter(Path("runs"), Run(Path(sys.argv[1])).job)
for turn in range(60):
    writer.add_records(Note(str(i), f"{turn} " * 100) for i in range(300))
    writer.commit()
"""
TEXTS = (
    "import sys, pathlib; from trimtab.core.records import Note; from trimtab.store.reader import Run;"
    " print(*{note.text[:3] for note in Run(pathlib.Path(sys.argv[1])).records(Note)})"
)


def locks(error):
    return ["env", f"LD_PRELOAD={build(LOCKS, '-shared', '-fPIC', f'-DERROR={error}', name='locks.so')}"]


@pytest.fixture
def path():
    writer = RunWriter(Path("runs"), new_job("a1"))
    writer.add_records(Note(str(i), "old" * 100) for i in range(300))
    writer.commit()
    return writer.path


@pytest.mark.parametrize("dies", [False, True])
def test_a_reader_on_another_host_leaves_a_commit_alone_and_sees_none_of_it(path, spawn, dies):
    writer = spawn(python(HALF_WAY, path), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    writer.stdout.readline()
    during = path.read_bytes()
    assert b"new" in during
    if dies:
        writer.kill()
    assert subprocess.check_output([*locks(0), *python(TEXTS, path)], text=True) == "old\n"
    assert (path.read_bytes(), journal_of(path).exists()) == (during, True)
    writer.communicate("\n")
    with Run(path) as run:
        assert {note.text[:3] for note in run.records(Note)} == {"old" if dies else "new"}
        (after := RunWriter(path.parent, run.job)).add_records([Note("last", "end")])
    after.commit()
    assert not journal_of(path).exists()


def test_a_reader_sees_only_whole_commits(path, spawn):
    writer, seen = spawn(python(COMMITS, path)), set()
    with Run(path) as run:
        while writer.poll() is None:
            (text,) = {note.text for note in run.records(Note)}
            seen.add(text)
    assert (writer.returncode, len(seen) > 1) == (0, True)


@pytest.mark.parametrize("error", ["ENOLCK", "ENOSYS"])
def test_run_stores_and_reports_where_locks_are_refused(error, monkeypatch):
    monkeypatch.setenv(*locks(error)[1].split("="))
    plain = subprocess.run(python("import sqlite3; sqlite3.connect('x', 0).execute('CREATE TABLE t (a)')"))
    assert plain.returncode
    assert "stopped" not in trimtab("run", "sleep", 0.3, text=True).stderr
    assert '"finished"' in trimtab("report", "--json", text=True).stdout
    assert trimtab_json("report")["exit_code"] == 0
