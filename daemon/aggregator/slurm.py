"""Slurm's own record of its jobs. One `squeue` lists them all, also for some minutes after they end."""

import os
import re
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ...core.records import Accounting
from ...core.text import decode

SQUEUE_SECONDS = 30
MAX_NODES = 2**17
MAX_NAME = 200
_FIELDS = (
    "JobID", "UserID", "ArrayJobID", "ArrayTaskID", "State", "StartTime", "EndTime", "TimeLimit", "NodeList",
    "NumCPUs", "tres-alloc", "RestartCnt", "exit_code", "BatchFlag", "Account", "Partition", "Name",
)  # fmt: skip
HOLDING = ("RUNNING", "SUSPENDED", "STOPPED")
_ENDED = (
    "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE",
    "OUT_OF_MEMORY",
)  # fmt: skip
_UNITS = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40, "P": 2**50}


class Attempt(NamedTuple):
    """One start of a job. A requeued job has several."""

    job: str
    uid: int
    array_task: str | None
    scripted: bool
    """Whether it has a batch script, and so a process throughout."""
    record: Accounting


def squeue() -> list[dict[str, str]]:
    """Raises OSError or SubprocessError. Fields end with a mark that no job's name can guess."""
    mark = f"|{os.urandom(8).hex()}|"
    form = ",".join(f"{field}:0{mark}" for field in _FIELDS)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    done = subprocess.run(
        ["squeue", "--all", "--noheader", "--states=all", f"--Format={form}"],
        env=environment | {"SLURM_TIME_FORMAT": "%s"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=SQUEUE_SECONDS,
    )
    if done.returncode:
        raise OSError(decode(done.stderr).strip().rpartition("\n")[2])
    rows = (decode(line).split(mark) for line in done.stdout.split(f"{mark}\n".encode()))
    return [dict(zip(_FIELDS, row, strict=True)) for row in rows if len(row) == len(_FIELDS)]


def expand_hosts(text: str) -> list[str]:
    """From Slurm's form, such as 'gpu1,rack[1-2]n[08-10,12]'."""
    return [host for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text) for host in _expanded(pattern)]


def _expanded(pattern: str) -> Iterator[str]:
    if not (match := re.fullmatch(r"([^\[]*)\[([\d,-]+)\](.*)", pattern)):
        yield pattern
        return
    for span in match[2].split(","):
        first, _, last = span.partition("-")
        for number in range(int(first), int(last or first) + 1)[:MAX_NODES]:
            yield from (f"{match[1]}{number:0{len(first)}}{rest}" for rest in _expanded(match[3]))


def _seconds(text: str) -> float | None:
    """From [DAYS-][HOURS:]MINUTES:SECONDS. None for words such as UNLIMITED."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return 86400.0 * days + 3600 * hours + 60 * minutes + seconds


def parse_attempt(row: dict[str, str]) -> Attempt | None:
    """None for a job that has not started, or is between states: one that completes sheds its nodes."""
    numbers = ("JobID", "UserID", "StartTime", "NumCPUs", "RestartCnt", "exit_code")
    sound = row["NodeList"] and all(row[field].isdecimal() for field in numbers)
    ended = row["State"] in _ENDED and row["EndTime"].isdecimal()
    if not sound or not (ended or row["State"] in HOLDING):
        return None
    memory, status = re.search(r"\bmem=([\d.]+)([KMGTP])", row["tres-alloc"]), int(row["exit_code"])
    record = Accounting(
        "",
        name=row["Name"][:MAX_NAME],
        account="" if row["Account"] == "(null)" else row["Account"][:MAX_NAME],
        partition=row["Partition"],
        state=row["State"],
        started_unix=float(row["StartTime"]),
        ended_unix=float(row["EndTime"]) if ended else None,
        limit_seconds=_seconds(row["TimeLimit"]),
        nodes=expand_hosts(row["NodeList"]),
        cpus=max(int(row["NumCPUs"]), 1),
        memory_bytes=float(memory[1]) * _UNITS[memory[2]] if memory else None,
        restarts=int(row["RestartCnt"]),
        exit_code=_exit_code(row["State"], status) if ended else None,
    )
    task = f"{row['ArrayJobID']}_{row['ArrayTaskID']}" if row["ArrayTaskID"].isdecimal() else None
    return Attempt(row["JobID"], int(row["UserID"]), task, row["BatchFlag"] != "0", record)


def _exit_code(state: str, status: int) -> int | None:
    """As a shell gives it. Where Slurm ended the job, the status may be one of Slurm's own."""
    if 0 < status & 0x7F <= 64 and status < 256:
        return 128 + (status & 0x7F)
    return status >> 8 & 0xFF if state in ("COMPLETED", "FAILED") else None


class Attempts:
    """Follows the listings, and says what is new in each."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, float], Attempt] = {}
        self.asked = False

    @property
    def holding(self) -> list[Attempt]:
        """Those that have their nodes now."""
        return [attempt for attempt in self._known.values() if not attempt.record.ended_unix]

    def update(self, rows: list[dict[str, str]]) -> list[Attempt]:
        listed = {(a.job, a.record.started_unix): a for a in map(parse_attempt, rows) if a}
        restarts = {row["JobID"]: row["RestartCnt"] for row in rows}
        news = [attempt for key, attempt in listed.items() if attempt != self._known.get(key)]
        for key, attempt in self._known.items():
            if key in listed or attempt.record.ended_unix:
                continue
            if restarts.get(attempt.job) == str(attempt.record.restarts):  # between states
                listed[key] = attempt
            else:  # Slurm keeps no end for a start that it has requeued, or has forgotten
                state = "REQUEUED" if attempt.job in restarts else "UNKNOWN"
                news.append(attempt._replace(record=replace(attempt.record, state=state)))
        self._known, self.asked = listed, True
        return sorted(news, key=lambda attempt: attempt.record.started_unix)
