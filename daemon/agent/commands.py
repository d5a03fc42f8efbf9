"""What people can set on a live job. A command is checked whole before any of it is applied."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from ...actuators.catalogue import SETTINGS
from ...actuators.knob import PREFIX
from ...actuators.override import Ranks
from ...control.events import Answer, Set, Undo
from ...core.cpulist import name_ranks
from ...core.errors import UserError, suggest
from ...core.messages import Command
from ...core.records import Mark
from ...core.settings import MAX_INTERVAL_SECONDS, MAX_WINDOW_SAMPLES, MIN_INTERVAL_SECONDS, SensorSettings
from ...core.text import series
from ...core.tolerances import Tolerances, parse_tolerances
from ...sensors.catalogue import METRICS, SENSORS
from .admission import MIN_USER_INTERVAL_SECONDS
from .job import MonitoredJob

MAX_NOTES = 1000
MAX_NOTE_CHARACTERS = 500
_SWITCH = {"on": True, "off": False}
_TAKES = {
    "enabled": "on or off",
    "interval": f"seconds, from {MIN_INTERVAL_SECONDS:g} to {MAX_INTERVAL_SECONDS:g}, or auto",
    "window": f"a number of samples, from 1 to {MAX_WINDOW_SAMPLES}",
    "reduce": "mean, min, max or count",
}
KNOBS = (
    *SETTINGS, "interval", "rules", "tolerance", "accept", "note",
    *(name for name in SENSORS if name not in SETTINGS),
    *(f"{sensor}.{field}" for sensor in SENSORS for field in ("interval", "window", "reduce")),
)  # fmt: skip


def _parse(knob: str, field: str, text: str) -> Any:
    value = {**_SWITCH, "auto": None}.get(text, text)
    try:
        return getattr(msgspec.convert({field: value}, SensorSettings, strict=False), field)
    except msgspec.ValidationError:
        raise UserError(f"{knob} takes {_TAKES[field]}, not '{text}'") from None


def ranks_here(monitored: MonitoredJob, command: Command) -> list[int]:
    """Those of the command's that this node has. If it is the job's only one, it must have them all."""
    known = {process.rank for process in monitored.tree.processes.values() if process.rank is not None}
    if command.alone and (missing := set(command.ranks) - known):
        remedy = (
            f"it has {name_ranks(known)}"
            if known
            else "it has none that trimtab can see, so leave out --ranks"
        )
        raise UserError(f"the job has no {name_ranks(missing)}; {remedy}")
    return sorted(known.intersection(command.ranks))


def carry_out(
    monitored: MonitoredJob, now: float, command: Command, ranks: Ranks, reply: Callable[[bool, str], None]
) -> None:
    """`reply` is told whether it was done, and a line for each knob. It is not called if this raises."""
    settings, steps = _check(monitored, now, command, ranks)
    said: list[str] = []
    answers: list[Answer] = []

    def tell(answer: Answer) -> None:
        lines = [*answer.lines, *said]
        reply(answer.ok, "\n".join(f"{line}." for line in lines) if answer.ok else "; ".join(lines))

    event = (
        partial(Undo, ranks=ranks)
        if command.undo
        else partial(Set, who=command.who, settings=settings, ranks=ranks)
    )
    # The actuators come first, since only they can still be refused.
    ticket = monitored.steering.ask(now, event, answers.append)
    if all(answer.ok for answer in answers):
        said += [step() for step in steps]
    if answers:
        tell(answers[0])
    else:
        monitored.steering.callers[ticket] = tell


def _check(
    monitored: MonitoredJob, now: float, command: Command, ranks: Ranks
) -> tuple[dict[str, str], list[Callable[[], str]]]:
    """Gives the settings that are the controller's, and a step for each of the others."""
    settings: dict[str, str] = {}
    steps: list[Callable[[], str]] = []
    admin = command.admin
    monitored.steering.find_knobs()
    own = [name.removeprefix(PREFIX) for name in monitored.control.actuators if name.startswith(PREFIX)]
    for written, value in command.knobs.items():
        knob, text, name = written.lower(), value.lower(), written.removeprefix(PREFIX)
        # A program's knob that shares a name with one of trimtab's is written knob.NAME.
        if name in own and (name != written or knob not in KNOBS):
            settings[PREFIX + name] = value
        elif knob in SETTINGS and not (knob in SENSORS and text in _SWITCH):
            settings[knob] = text
        elif ranks and knob in KNOBS:
            raise UserError(f"{knob} is set for the whole job; leave out --ranks")
        elif knob == "note":
            if not 0 < len(value.strip()) <= MAX_NOTE_CHARACTERS or monitored.outbox.marks >= MAX_NOTES:
                raise UserError(
                    f"a job takes {MAX_NOTES:,} notes, each of 1 to {MAX_NOTE_CHARACTERS} characters"
                )
            steps.append(partial(_leave_note, monitored, now, command.who, value.strip()))
        elif knob == "accept":
            steps.append(_plan_accept(monitored, value))
        elif knob.partition(".")[0] == "tolerance":
            asked = parse_tolerances([f"{knob.partition('.')[2]}={text}"], METRICS)
            steps.append(partial(_set_tolerance, monitored, asked, f"{knob}={text}"))
        elif knob not in KNOBS:
            raise UserError(f"'{written}' is no knob; {suggest(written, [*own, *KNOBS])}")
        elif knob == "interval":
            if (
                (seconds := _parse(knob, "interval", text))
                and seconds < MIN_USER_INTERVAL_SECONDS
                and not admin
            ):
                raise PermissionError(
                    f"only an admin may set an interval under {MIN_USER_INTERVAL_SECONDS:g} s"
                )
            steps.append(partial(_set_interval, monitored, now, seconds))
        elif knob == "rules":
            steps.append(partial(_set_rules, monitored, _parse(knob, "enabled", text)))
        else:
            sensor, _, field = knob.partition(".")
            field = field or "enabled"
            if not admin and (not SENSORS[sensor].of_job or field == "interval"):
                raise PermissionError(f"{knob} bears on every job of the node, so only an admin may set it")
            steps.append(
                partial(_set_sensor, monitored, sensor, field, _parse(knob, field, text), f"{knob}={text}")
            )
    return settings, steps


def _leave_note(monitored: MonitoredJob, now: float, who: str, text: str) -> str:
    outbox = monitored.outbox
    outbox.write(Mark(outbox.new_key(), outbox.at(now), who, text))
    return f"Left a note at {outbox.at(now):.1f} s"


def _plan_accept(monitored: MonitoredJob, kind: str) -> Callable[[], str]:
    offered = monitored.steering.controller.rules.acceptable(monitored.holding)
    if not offered:
        why = (
            "the rules already act"
            if monitored.control.permissions.automatic
            else "they find nothing that they could repair now"
        )
        raise UserError(f"there is no advice to accept: {why}")
    if kind.lower() != "all" and kind not in offered:
        raise UserError(
            f"'{kind}' is no finding that can be repaired now; {suggest(kind, [*offered, 'all'])}"
        )
    chosen = [kind] if kind in offered else offered

    def accept() -> str:
        monitored.control.permissions.accepted.update(chosen)
        return f"The rules may repair {series(chosen)}"

    return accept


def _set_interval(monitored: MonitoredJob, now: float, seconds: float | None) -> str:
    monitored.interval_seconds = seconds
    monitored.samplers.set_tick(monitored.tick_seconds(now))
    return f"Recording every {monitored.tick_seconds(now):g} s"


def _set_tolerance(monitored: MonitoredJob, asked: Tolerances, said: str) -> str:
    reducer = monitored.recording.reducer
    reducer.tolerances = {**reducer.tolerances, **asked}
    return f"Set {said}"


def _set_rules(monitored: MonitoredJob, on: bool) -> str:
    monitored.control.permissions.automatic = on
    monitored.control.permissions.accepted.clear()
    if on and not monitored.job.steer:
        monitored.job.steer = True
        monitored.outbox.write(monitored.job)
    return "The rules may act" if on else "The rules only advise"


def _set_sensor(monitored: MonitoredJob, sensor: str, field: str, value: object, said: str) -> str:
    of_job = SENSORS[sensor].of_job
    samplers = monitored.samplers if of_job else monitored.host.samplers
    samplers.configure(sensor, msgspec.structs.replace(samplers.by_name[sensor].settings, **{field: value}))
    return f"Set {said}" + ("" if of_job else ", for all of this agent's jobs")
