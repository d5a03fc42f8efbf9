"""Keeps one finding for each rule output, over all the episodes in which it held."""

from collections.abc import Sequence

from ...core.records import Finding
from ...sensors.handles import Thread
from .controller import Controller, Verdict
from .crowd import Crowd
from .logbook import Logbook
from .wording import describe

MAX_NAMED_TASKS = 64
MAX_EXPLAINED_EPISODES = 100
# While a finding holds, its stored length is brought up to date this often.
REFRESH_SECONDS = 10.0


class Findings:
    def __init__(self, controller: Controller, logbook: Logbook, argv: Sequence[str]) -> None:
        self._controller, self._logbook, self._argv = controller, logbook, argv
        self._findings: dict[str, Finding] = {}
        self._written_at: dict[str, float] = {}
        """For those that hold now."""
        self._episodes = dict.fromkeys(controller.base.outputs, 0)

    def update(self, verdict: Verdict, threads: Sequence[Thread], crowd: Crowd) -> None:
        now = self._logbook.at(verdict.view.end)
        for name in self._written_at.keys() - verdict.firing.keys():
            del self._written_at[name]
            self._logbook.write(self._findings[name])
        for name in verdict.firing:
            if self._controller.base.outputs[name].finding is None:
                continue
            if name not in self._written_at:
                self._begin(name, verdict, threads, crowd)
            finding = self._findings[name]
            finding.seconds, finding.end = round(finding.seconds + now - finding.end, 3), now
            if now - self._written_at.setdefault(name, now - 2 * REFRESH_SECONDS) >= REFRESH_SECONDS:
                self._written_at[name] = now
                self._logbook.write(finding)

    def close(self) -> None:
        for name in self._written_at:
            self._logbook.write(self._findings[name])

    def _begin(self, name: str, verdict: Verdict, threads: Sequence[Thread], crowd: Crowd) -> None:
        controller, logbook = self._controller, self._logbook
        since = max(logbook.at(min(controller.triggers[name].since.values())), 0.0)
        strongest, _ = controller.strongest(verdict, name)
        if name not in self._findings:
            text, advice = describe(controller.base, name, verdict, strongest, threads, self._argv, crowd)
            tasks = [verdict.view.keys[i] for i in verdict.firing[name][:MAX_NAMED_TASKS]]
            self._findings[name] = Finding(name, name, since, since, 0.0, 0.0, text, advice, tasks)
            for known in self._findings.values():
                if known.advice and self._findings.keys() & controller.base.outputs[known.kind].unless:
                    known.advice = ""
                    logbook.write(known)
        finding = self._findings[name]
        finding.end = max(finding.end, since)
        finding.degree = max(finding.degree, controller.degree(verdict, name))
        self._episodes[name] += 1
        if self._episodes[name] <= MAX_EXPLAINED_EPISODES:
            logbook.write(
                controller.explain(verdict, name, strongest, logbook.new_key(), logbook.at(verdict.view.end))
            )
