"""A person's settings for threads, spin and the program's knobs. Each waits for the job to take it."""

import time
from collections.abc import Callable, Collection
from functools import partial

from ...core.errors import UserError
from ...core.text import counted
from ...probe.page import State
from ...sensors.probed import MAX_TEAM, Probed
from .job import MonitoredJob
from .remedies.shares import Shares
from .remedies.wishes import Wish

READ_BACK_SECONDS = 1.0
AGAIN = "a person set it again"
Ranks = Collection[int]
"""Empty for the whole job."""


def _waited(done: Callable[[], object], text: str, when: str) -> str:
    deadline = time.monotonic() + READ_BACK_SECONDS
    while not done():
        if time.monotonic() > deadline:
            return f"{text}; the job will take that {when}"
        time.sleep(0.002)
    return text


def _probes(watch: MonitoredJob, knob: str, ranks: Ranks) -> list[Probed]:
    if watch.job.probe != "on":
        raise UserError(f"{knob} needs the probe, which this job lacks; start it with a plain `trimtab run`")
    return [probed for probed in watch.probes.live.values() if not ranks or probed.rank in ranks]


def _has_pool(probed: Probed) -> bool:
    return bool(probed.blas_tids()) and probed.header.blas_state != State.DECLINED


def plan_threads(watch: MonitoredJob, now: float, text: str, ranks: Ranks) -> Callable[[], str]:
    if text == "auto":
        return partial(set_threads, watch, now, None, ranks)
    if not (text.isascii() and text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_TEAM):
        raise UserError(f"threads takes a number from 1 up, or auto, not '{text}'")
    if watch.job.exact:
        batch = "the service keeps thread counts as they are; start the program under `trimtab run`"
        own = "--exact rules out a change of thread count; start the job without it"
        raise UserError(batch if watch.job.mode == "batch" and watch.job.probe != "on" else own)
    probes = _probes(watch, "threads", ranks)
    teams = any(map(watch.steering.teams.slots, probes))
    if not teams and any(probed.team(now) for probed in probes):
        raise UserError(
            "the job's OpenMP regions are not known to be safe to shrink; check them with `trimtab verify`,"
            " and start it with --allow shrink"
        )
    if not teams and not any(map(_has_pool, probes)):
        raise UserError("the job has run no OpenMP team or BLAS pool to limit; try again once it has")
    return partial(set_threads, watch, now, int(text), ranks)


def set_threads(watch: MonitoredJob, now: float, threads: int | None, ranks: Ranks) -> str:
    steering = watch.steering
    wish = (steering.teams.shares.wish or Wish()).changed(ranks, threads)
    for remedy in (steering.teams, steering.blas):
        remedy.stop(now, AGAIN)
    if wish.empty:
        return "The rules choose the number of threads"
    limits = {probed: int(limit) for probed in watch.probes.live.values() if (limit := wish.of(probed.rank))}
    teams, pools, texts = [*filter(steering.teams.slots, limits)], [*filter(_has_pool, limits)], []
    for remedy, probes, what in (
        (steering.teams, teams, "OpenMP teams"),
        (steering.blas, pools, "BLAS pools"),
    ):
        remedy.shares, remedy.by_user = Shares(wish), True
        if probes:
            remedy.shares.threads = {probed: limits[probed] for probed in probes}
            remedy.send(True)
            texts.append(f"{what} to {wish.words(lambda limit: counted(int(limit), 'thread'))}")
            remedy.set_by_user(now, f"Limited {texts[-1]}", [probed.key for probed in probes])

    def taken() -> bool:
        shrunk = steering.teams.read_back() or all(probed.header.team <= limits[probed] for probed in teams)
        return bool(shrunk) and (bool(teams) or any(p.page.header().blas_state for p in pools))

    if not texts:
        return "Limited no team or pool on this node"
    return _waited(taken, "Limited " + " and ".join(texts), "at its next parallel region or BLAS call")


def plan_spin(watch: MonitoredJob, now: float, text: str, ranks: Ranks) -> Callable[[], str]:
    if text not in ("on", "off", "auto"):
        raise UserError(f"spin takes on, off or auto, not '{text}'")
    if not [probed for probed in _probes(watch, "spin", ranks) if probed.header.team] and text == "off":
        raise UserError("the job has run no OpenMP team that could spin; try again once it has")
    return partial(set_spin, watch, now, text, ranks)


def set_spin(watch: MonitoredJob, now: float, text: str, ranks: Ranks) -> str:
    spin, when = watch.steering.spin, "at its next parallel region"
    wish = (spin.wish if spin.by_user else Wish()).changed(ranks, 1 if text == "off" else None)
    probes = [probed for probed in watch.probes.live.values() if probed.header.team]
    spinning = [probed for probed in probes if not wish.of(probed.rank)]

    def restored() -> bool:
        return all(probed.page.header().spin_state != State.ON for probed in spinning)

    if wish.empty:
        spin.stop(now, AGAIN)
        spin.by_user, spin.wish = text == "on", wish
        said = "Restored OpenMP's spin-waiting" if spin.by_user else "The rules choose whether OpenMP spins"
        return _waited(restored, said, when)
    spin.hand_over(now, AGAIN)
    for probed in spinning:
        spin.part_with(probed)
    spin.admit(probed for probed in probes if wish.of(probed.rank))
    if not spin.targets and text == "off":
        raise UserError(f"the spin-waiting must stay on: {spin.refusal}")
    spin.send(True)
    spin.wish, said = wish, f"Stopped OpenMP's spin-waiting {wish.words(lambda _: '')}".strip()
    spin.set_by_user(now, said, [probed.key for probed in spin.targets])
    return _waited(lambda: restored() and (spin.read_back() or not spin.targets), said, when)


def set_own(watch: MonitoredJob, now: float, name: str, value: float | None, ranks: Ranks) -> str:
    tuning = watch.steering.tuning
    if (wish := tuning.wishes.get(name, Wish()).changed(ranks, value)).empty:
        tuning.release(now, name, AGAIN)
        text = f"Gave {name} back to its default, and to the rules"
    else:
        text = tuning.grant(now, tuning.knobs()[name], wish).text
    return _waited(partial(tuning.taken, name, ranks), text, "when it next reads the knob")
