"""What people can set on a live job. A command is checked whole before any of it is applied."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from ...core.catalogue import METRICS, SENSORS
from ...core.cpulist import name_ranks
from ...core.errors import UserError, suggest
from ...core.messages import Command
from ...core.records import Mark
from ...core.settings import MAX_INTERVAL_SECONDS, MAX_WINDOW_SAMPLES, MIN_INTERVAL_SECONDS, SensorSettings
from ...core.text import counted, series
from ...core.tolerances import Tolerances, parse_tolerances
from ...sensors.handles import Thread
from . import by_hand
from .admission import MIN_USER_INTERVAL_SECONDS
from .by_hand import Ranks
from .job import MonitoredJob

MAX_NOTES = 1000
MAX_NOTE_CHARACTERS = 500
UNDONE = "a person undid it"
_SWITCH = {"on": True, "off": False}
_TAKES = {
    "enabled": "on or off",
    "interval": f"seconds, from {MIN_INTERVAL_SECONDS:g} to {MAX_INTERVAL_SECONDS:g}, or auto",
    "window": f"a number of samples, from 1 to {MAX_WINDOW_SAMPLES}",
    "reduce": "mean, min, max or count",
}
KNOBS = (
    "pin", "threads", "spin", "interval", "rules", "tolerance", "accept", "note",
    *(name for name in SENSORS if name != "threads"),
    *(f"{sensor}.{field}" for sensor in SENSORS for field in ("interval", "window", "reduce")),
)  # fmt: skip


def _parse(knob: str, field: str, text: str) -> Any:
    value = {**_SWITCH, "auto": None}.get(text, text)
    try:
        return getattr(msgspec.convert({field: value}, SensorSettings, strict=False), field)
    except msgspec.ValidationError:
        raise UserError(f"{knob} takes {_TAKES[field]}, not '{text}'") from None


def ranks_here(watch: MonitoredJob, command: Command) -> list[int]:
    """Those of the command's that this node has. If it is the job's only one, it must have them all."""
    known = {process.rank for process in watch.tree.processes.values() if process.rank is not None}
    if command.alone and (missing := set(command.ranks) - known):
        remedy = (
            f"it has {name_ranks(known)}"
            if known
            else "it has none that trimtab can see, so leave out --ranks"
        )
        raise UserError(f"the job has no {name_ranks(missing)}; {remedy}")
    return sorted(known.intersection(command.ranks))


def _threads_of(watch: MonitoredJob, ranks: Ranks) -> list[Thread]:
    return [thread for thread in watch.tree.threads if not ranks or thread.process.rank in ranks]


def set_knobs(watch: MonitoredJob, now: float, command: Command, ranks: Ranks) -> str:
    """Gives what was done, a line for each knob."""
    steps: list[Callable[[], str]] = []
    knobs, admin, watch.steering.ledger.who = command.knobs, command.admin, command.who
    own = watch.steering.tuning.knobs()
    for written, value in knobs.items():
        knob, text, name = written.lower(), value.lower(), written.removeprefix("knob.")
        # A program's knob that shares a name with one of trimtab's is written knob.NAME.
        if name in own and (name != written or knob not in KNOBS):
            steps.append(
                partial(by_hand.set_own, watch, now, name, watch.steering.tuning.parse(name, value), ranks)
            )
        elif (
            ranks
            and knob in KNOBS
            and (knob not in ("pin", "threads", "spin") or (knob == "threads" and text in _SWITCH))
        ):
            raise UserError(f"{knob} is set for the whole job; leave out --ranks")
        elif knob == "note":
            if not 0 < len(value.strip()) <= MAX_NOTE_CHARACTERS or watch.outbox.marks >= MAX_NOTES:
                raise UserError(
                    f"a job takes {MAX_NOTES:,} notes, each of 1 to {MAX_NOTE_CHARACTERS} characters"
                )
            steps.append(partial(_leave_note, watch, now, command.who, value.strip()))
        elif knob == "accept":
            steps.append(_plan_accept(watch, value))
        elif knob.partition(".")[0] == "tolerance":
            asked = parse_tolerances([f"{knob.partition('.')[2]}={text}"], METRICS)
            steps.append(partial(_set_tolerance, watch, asked, f"{knob}={text}"))
        elif knob not in KNOBS:
            raise UserError(f"'{written}' is no knob; {suggest(written, [*own, *KNOBS])}")
        elif knob == "threads" and text in _SWITCH:
            steps.append(partial(_set_sensor, watch, knob, "enabled", _SWITCH[text], f"{knob}={text}"))
        elif knob == "threads":
            steps.append(by_hand.plan_threads(watch, now, text, ranks))
        elif knob == "spin":
            steps.append(by_hand.plan_spin(watch, now, text, ranks))
        elif knob == "pin":
            threads = _threads_of(watch, ranks)
            busy = list(set(watch.busy).intersection(threads))
            plan = watch.steering.pins.plan_pin(
                text, threads, busy, watch.observer.given, watch.host.topology
            )
            # First, since it is the one step that can still be refused.
            steps.insert(
                0, partial(watch.steering.pins.pin, now, text, plan, f" of {name_ranks(ranks)}" * bool(ranks))
            )
        elif knob == "interval":
            if (
                (seconds := _parse(knob, "interval", text))
                and seconds < MIN_USER_INTERVAL_SECONDS
                and not admin
            ):
                raise PermissionError(
                    f"only an admin may set an interval under {MIN_USER_INTERVAL_SECONDS:g} s"
                )
            steps.append(partial(_set_interval, watch, now, seconds))
        elif knob == "rules":
            steps.append(partial(_set_rules, watch, _parse(knob, "enabled", text)))
        else:
            sensor, _, field = knob.partition(".")
            field = field or "enabled"
            if not admin and (not SENSORS[sensor].of_job or field == "interval"):
                raise PermissionError(f"{knob} bears on every job of the node, so only an admin may set it")
            steps.append(
                partial(_set_sensor, watch, sensor, field, _parse(knob, field, text), f"{knob}={text}")
            )
    return "\n".join(step() + "." for step in steps)


def undo(watch: MonitoredJob, now: float, ranks: Ranks) -> str:
    steering = watch.steering
    if ranks:
        steering.accepted.clear()
        steering.pins.undo_for(now, UNDONE, {thread.tid for thread in _threads_of(watch, ranks)})
        by_hand.set_threads(watch, now, None, ranks)
        by_hand.set_spin(watch, now, "auto", ranks)
        for name in steering.tuning.knobs().keys() & steering.tuning.wishes.keys():
            by_hand.set_own(watch, now, name, None, ranks)
        text = f"Undid the changes to {name_ranks(ranks)}."
    else:
        text = f"Undid {counted(steering.undo(now, UNDONE), 'action')}."
    if watch.steering.automatic:
        # Or else the rules would do it all again at once.
        watch.steering.automatic = False
        text += f" The rules now only advise; `trimtab set {watch.job.key} rules=on` lets them act again."
    return text


def _leave_note(watch: MonitoredJob, now: float, who: str, text: str) -> str:
    outbox = watch.outbox
    outbox.write(Mark(outbox.new_key(), outbox.at(now), who, text))
    return f"Left a note at {outbox.at(now):.1f} s"


def _plan_accept(watch: MonitoredJob, kind: str) -> Callable[[], str]:
    offered = watch.steering.acceptable(watch.holding)
    if not offered:
        why = (
            "the rules already act"
            if watch.steering.automatic
            else "they find nothing that they could repair now"
        )
        raise UserError(f"there is no advice to accept: {why}")
    if kind.lower() != "all" and kind not in offered:
        raise UserError(
            f"'{kind}' is no finding that can be repaired now; {suggest(kind, [*offered, 'all'])}"
        )
    chosen = [kind] if kind in offered else offered

    def accept() -> str:
        watch.steering.accepted.update(chosen)
        return f"The rules may repair {series(chosen)}"

    return accept


def _set_interval(watch: MonitoredJob, now: float, seconds: float | None) -> str:
    watch.interval_seconds = seconds
    watch.samplers.set_tick(watch.tick_seconds(now))
    return f"Recording every {watch.tick_seconds(now):g} s"


def _set_tolerance(watch: MonitoredJob, asked: Tolerances, said: str) -> str:
    reducer = watch.recording.reducer
    reducer.tolerances = {**reducer.tolerances, **asked}
    return f"Set {said}"


def _set_rules(watch: MonitoredJob, on: bool) -> str:
    watch.steering.automatic = on
    watch.steering.accepted.clear()
    if on and not watch.job.steer:
        watch.job.steer = True
        watch.outbox.write(watch.job)
    return "The rules may act" if on else "The rules only advise"


def _set_sensor(watch: MonitoredJob, sensor: str, field: str, value: object, said: str) -> str:
    of_job = SENSORS[sensor].of_job
    samplers = watch.samplers if of_job else watch.host.samplers
    samplers.configure(sensor, msgspec.structs.replace(samplers.by_name[sensor].settings, **{field: value}))
    return f"Set {said}" + ("" if of_job else ", for all of this agent's jobs")
