"""What people can set on a live job. A command is checked whole before any of it is applied."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from ...core.catalogue import METRICS, SENSORS
from ...core.errors import UserError, suggest
from ...core.settings import MAX_INTERVAL_SECONDS, MAX_WINDOW_SAMPLES, MIN_INTERVAL_SECONDS, SensorSettings
from ...core.text import counted
from ...core.tolerances import Tolerances, parse_tolerances
from . import by_hand
from .admission import MIN_USER_INTERVAL_SECONDS
from .job import JobWatch

UNDONE = "a person undid it"
_SWITCH = {"on": True, "off": False}
_TAKES = {
    "enabled": "on or off",
    "interval": f"seconds, from {MIN_INTERVAL_SECONDS:g} to {MAX_INTERVAL_SECONDS:g}, or auto",
    "window": f"a number of samples, from 1 to {MAX_WINDOW_SAMPLES}",
    "reduce": "mean, min, max or count",
}
KNOBS = (
    "pin", "threads", "spin", "interval", "rules", "tolerance",
    *(name for name in SENSORS if name != "threads"),
    *(f"{sensor}.{field}" for sensor in SENSORS for field in ("interval", "window", "reduce")),
)  # fmt: skip


def _parse(knob: str, field: str, text: str) -> Any:
    value = {**_SWITCH, "auto": None}.get(text, text)
    try:
        return getattr(msgspec.convert({field: value}, SensorSettings, strict=False), field)
    except msgspec.ValidationError:
        raise UserError(f"{knob} takes {_TAKES[field]}, not '{text}'") from None


def set_knobs(watch: JobWatch, now: float, knobs: Mapping[str, str], *, admin: bool) -> str:
    """Gives what was done, a line for each knob."""
    steps: list[Callable[[], str]] = []
    watch.refresh(now)
    own = watch.steering.tuning.knobs()
    for written, value in knobs.items():
        knob, text, name = written.lower(), value.lower(), written.removeprefix("knob.")
        # A program's knob that shares a name with one of trimtab's is written knob.NAME.
        if name in own and (name != written or knob not in KNOBS):
            steps.append(partial(by_hand.set_own, watch, now, name, watch.steering.tuning.parse(name, value)))
        elif knob.partition(".")[0] == "tolerance":
            asked = parse_tolerances([f"{knob.partition('.')[2]}={text}"], METRICS)
            steps.append(partial(_set_tolerance, watch, asked, f"{knob}={text}"))
        elif knob not in KNOBS:
            raise UserError(f"'{written}' is no knob; {suggest(written, [*own, *KNOBS])}")
        elif knob == "threads" and text in _SWITCH:
            steps.append(partial(_set_sensor, watch, knob, "enabled", _SWITCH[text], f"{knob}={text}"))
        elif knob == "threads":
            steps.append(by_hand.plan_threads(watch, now, text))
        elif knob == "spin":
            steps.append(by_hand.plan_spin(watch, now, text))
        elif knob == "pin":
            threads = watch.tree.threads
            busy = list(set(watch.busy).intersection(threads))
            plan = watch.steering.pins.plan_pin(
                text, threads, busy, watch.observer.given, watch.host.topology
            )
            # First, since it is the one step that can still be refused.
            steps.insert(0, partial(watch.steering.pins.pin, now, text, plan))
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


def undo(watch: JobWatch, now: float) -> str:
    watch.refresh(now)
    undone = watch.steering.undo(now, UNDONE)
    text = f"Undid {counted(undone, 'action')}."
    if watch.steering.automatic:
        # Or else the rules would do it all again at once.
        watch.steering.automatic = False
        text += f" The rules now only advise; `trimtab set {watch.job.key} rules=on` lets them act again."
    return text


def _set_interval(watch: JobWatch, now: float, seconds: float | None) -> str:
    watch.interval_seconds = seconds
    watch.samplers.set_tick(watch.tick_seconds(now))
    return f"Recording every {watch.tick_seconds(now):g} s"


def _set_tolerance(watch: JobWatch, asked: Tolerances, said: str) -> str:
    reducer = watch.recording.reducer
    reducer.tolerances = {**reducer.tolerances, **asked}
    return f"Set {said}"


def _set_rules(watch: JobWatch, on: bool) -> str:
    watch.steering.automatic = on
    if on and not watch.job.steer:
        watch.job.steer = True
        watch.logbook.write(watch.job)
    return "The rules may act" if on else "The rules only advise"


def _set_sensor(watch: JobWatch, sensor: str, field: str, value: object, said: str) -> str:
    of_job = SENSORS[sensor].of_job
    samplers = watch.samplers if of_job else watch.host.samplers
    samplers.configure(sensor, msgspec.structs.replace(samplers.by_name[sensor].settings, **{field: value}))
    return f"Set {said}" + ("" if of_job else ", for all of this agent's jobs")
