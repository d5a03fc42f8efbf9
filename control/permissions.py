"""Who may change what in one job: `--observe`, `--exact`, `--allow`, and people's overrides."""

from collections import defaultdict
from collections.abc import Iterable

from ..actuators.base import ActuatorSpec, Change
from ..actuators.override import Override
from ..core.errors import UserError
from ..core.records import Job


class Permissions:
    """It reads the job's options afresh each time, since a `run` inside a scheduler's job changes them."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.automatic = job.steer
        """Whether the rules act. If not, they advise."""
        self.accepted: set[str] = set()
        """The outputs that a person lets act while the rest only advise."""
        self.overrides: defaultdict[str, Override] = defaultdict(Override)
        """By actuator."""

    @property
    def acting(self) -> bool:
        return self.automatic or bool(self.accepted)

    def allowed(self, *, by_user: bool = False) -> set[str]:
        """A person who sets a thread count has allowed that."""
        allowed = set(self._job.allow)
        if by_user or "shrink" in allowed:
            allowed.add("threads")
        return allowed

    def open_to_rules(self, spec: ActuatorSpec) -> bool:
        """Whether neither `--exact` nor a person's setting stands in the way."""
        return not (self._job.exact and spec.exact_bars != "nobody") and self.overrides[spec.name].empty

    def allows(self, spec: ActuatorSpec) -> bool:
        return spec.allowance is None or spec.allowance in self.allowed()

    def permitted(self, changes: Iterable[Change], *, by_user: bool) -> list[Change]:
        allowed = self.allowed(by_user=by_user)
        return [change for change in changes if change.allowance is None or change.allowance in allowed]

    def check_setting(self, spec: ActuatorSpec) -> None:
        """Raises UserError unless a person may use the actuator."""
        job = self._job
        if job.exact and spec.exact_bars == "everybody":
            if job.mode == "batch" and job.probe != "on":
                raise UserError(
                    f"the service keeps {spec.setting} as they are; start the program under `trimtab run`"
                )
            raise UserError(f"--exact rules out a change of {spec.setting}; start the job without it")
        if spec.needs_probe and job.probe != "on":
            raise UserError(
                f"{spec.setting} needs the probe, which this job lacks; start it with a plain `trimtab run`"
            )
