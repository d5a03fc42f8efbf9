"""A person's settings for threads, spin and the program's knobs. Each waits for the job to take it."""

import time
from collections.abc import Callable
from functools import partial

from ...core.errors import UserError
from ...core.text import counted
from ...probe.page import State
from ...sensors.probed import MAX_TEAM, Probed
from .job import JobWatch
from .remedies.shares import Shares

READ_BACK_SECONDS = 1.0
AGAIN = "a person set it again"


def _waited(done: Callable[[], object], text: str, when: str) -> str:
    deadline = time.monotonic() + READ_BACK_SECONDS
    while not done():
        if time.monotonic() > deadline:
            return f"{text}; the job will take that {when}"
        time.sleep(0.005)
    return text


def _probes(watch: JobWatch, knob: str) -> list[Probed]:
    if watch.job.probe != "on":
        raise UserError(f"{knob} needs the probe, which this job lacks; start it with a plain `trimtab run`")
    return list(watch.probes.live.values())


def plan_threads(watch: JobWatch, now: float, text: str) -> Callable[[], str]:
    if text == "auto":
        return partial(_set_threads, watch, now, None, [], [])
    if not (text.isascii() and text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_TEAM):
        raise UserError(f"threads takes a number from 1 up, or auto, not '{text}'")
    if watch.job.exact:
        raise UserError("--exact rules out a change of thread count; start the job without it")
    probes = _probes(watch, "threads")
    teams = [probed for probed in probes if watch.steering.teams.slots(probed)]
    pools = [probed for probed in probes if probed.blas_tids() and probed.header.blas_state != State.DECLINED]
    if not teams and any(probed.team(now) for probed in probes):
        raise UserError(
            "the job's OpenMP regions are not known to be safe to shrink; check them with `trimtab verify`,"
            " and start it with --allow shrink"
        )
    if not teams and not pools:
        raise UserError("the job has run no OpenMP team or BLAS pool to limit; try again once it has")
    return partial(_set_threads, watch, now, int(text), teams, pools)


def _set_threads(
    watch: JobWatch, now: float, threads: int | None, teams: list[Probed], pools: list[Probed]
) -> str:
    steering = watch.steering
    for remedy in (steering.teams, steering.blas):
        remedy.stop(now, AGAIN)
    if threads is None:
        return "The rules choose the number of threads"
    texts = []
    for remedy, probes, what in (
        (steering.teams, teams, "OpenMP teams"),
        (steering.blas, pools, "BLAS pools"),
    ):
        remedy.shares, remedy.by_user = Shares(threads), True
        if probes:
            remedy.shares.threads = dict.fromkeys(probes, threads)
            remedy.send(True)
            texts.append(f"{what} to {counted(threads, 'thread')}")
            remedy.set_by_user(now, f"Limited {texts[-1]}", [probed.key for probed in probes])

    def taken() -> bool:
        shrunk = steering.teams.read_back() or all(probed.header.team <= threads for probed in teams)
        return bool(shrunk) and (bool(teams) or any(p.page.header().blas_state for p in pools))

    return _waited(taken, "Limited " + " and ".join(texts), "at its next parallel region or BLAS call")


def plan_spin(watch: JobWatch, now: float, text: str) -> Callable[[], str]:
    if text not in ("on", "off", "auto"):
        raise UserError(f"spin takes on, off or auto, not '{text}'")
    probes = [probed for probed in _probes(watch, "spin") if probed.header.team]
    if text == "off" and not probes:
        raise UserError("the job has run no OpenMP team that could spin; try again once it has")
    return partial(_set_spin, watch, now, text, probes)


def _set_spin(watch: JobWatch, now: float, text: str, probes: list[Probed]) -> str:
    spin, when = watch.steering.spin, "at its next parallel region"
    if text == "off":
        spin.hand_over(now, AGAIN)
        spin.admit(probes)
        if not spin.targets:
            raise UserError(f"the spin-waiting must stay on: {spin.refusal}")
        spin.send(True)
        spin.set_by_user(now, "Stopped OpenMP's spin-waiting", [probed.key for probed in spin.targets])
        return _waited(spin.read_back, "Stopped OpenMP's spin-waiting", when)
    spin.stop(now, AGAIN)
    spin.by_user = text == "on"
    said = "Restored OpenMP's spin-waiting" if spin.by_user else "The rules choose whether OpenMP spins"
    return _waited(lambda: all(probed.page.header().spin_state != State.ON for probed in probes), said, when)


def set_own(watch: JobWatch, now: float, name: str, value: float | None) -> str:
    tuning = watch.steering.tuning
    if value is None:
        tuning.release(now, name, AGAIN)
        text = f"Gave {name} back to its default, and to the rules"
    else:
        text = tuning.set(now, tuning.knobs()[name], value, "user").text
    return _waited(partial(tuning.taken, name), text, "when it next reads the knob")
