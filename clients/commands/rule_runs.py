"""`rules replay` and `rules learn`: the rule tools that read stored runs."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...core.errors import UserError
from ...core.text import counted, printable
from ..output import progress, replacing, say, seconds_bar, show, show_json, show_table
from . import options

if TYPE_CHECKING:
    from ...rules.learning import LearnedRules, Score
    from ...store.reader import Run

MAX_LEARNED_RUNS = 200
MAX_LISTED_DECISIONS = 40


@click.command()
@click.argument("run")
@click.argument("rule_file", metavar="[RULES.yaml]", required=False)
@click.option("--rules", "option_file", type=options.FILE, help="The same as RULES.yaml.")
@options.as_json
def replay(run: str, rule_file: str | None, option_file: Path | None, as_json: bool) -> None:
    """Show what a rule file, or the run's own rules, would have decided on a stored run.

    The job is seen as it was recorded, so the effect of another action cannot be known.

    \b
    Example:
      trimtab rules replay last mine.yaml
    """
    from ...core.records import Decision, Task
    from ...core.tolerances import EVERY_METRIC
    from ...daemon.replay import playing
    from ...reports.run.names import task_names
    from ...rules.loader import load_live_rules
    from ..runs import open_run

    if rule_file and run.lower().endswith((".yaml", ".yml")):
        run, rule_file = rule_file, run
    if rule_file and option_file:
        raise UserError("the rule file is given twice; keep one")
    other = load_live_rules(path) if (path := Path(rule_file) if rule_file else option_file) else None
    with open_run(run) as found, seconds_bar(found.recorded_seconds()) as advance:
        own, names = playing.own_rules(found), task_names(found.records(Task))
        bases = [(-1.0, other)] if other else own
        replayed = playing.replay(found, bases, lambda at, *_: advance(at))
        recorded = [d for d in found.records(Decision) if d.onset and "/" not in d.key]
    lossless = found.job.tolerances.get(EVERY_METRIC) == 0 and not any(found.job.tolerances.values())

    def listed(decisions: list[Decision], rules: Any) -> list[dict[str, Any]]:
        actuators = {name: output.actuator for _, base in rules for name, output in base.outputs.items()}
        return [
            {"at": d.at, "output": d.output, "actuator": actuators.get(d.output), "value": d.value,
             "task": names.get(d.task, d.task)}
            for d in sorted(decisions, key=lambda d: (d.at, d.output))
        ]  # fmt: skip

    now, then = listed(replayed, bases), listed(recorded, own)
    now_at, then_at = ({(d["at"], d["output"], d["actuator"]) for d in side} for side in (now, then))
    added = [d for d in now if (d["at"], d["output"], d["actuator"]) not in then_at]
    dropped = [d for d in then if (d["at"], d["output"], d["actuator"]) not in now_at]
    if as_json:
        show_json({
            "id": found.job.key, "lossless": lossless, "same": now_at == then_at, "decisions": now,
            "recorded": then, "added": added, "dropped": dropped,
        })  # fmt: skip
        return
    marked = [*((d, "only now" if d in added else "both") for d in now), *((d, "only then") for d in dropped)]
    rows = [
        [f"{d['at']:.2f}", d["output"], d["actuator"], f"{d['value']:.2f}", mark, d["task"]]
        for d, mark in sorted(marked, key=lambda pair: pair[0]["at"])
    ]
    if rows:
        show_table(["SECONDS", "OUTPUT", "ACTUATOR", "VALUE", "DECIDED", "TASK"], rows[:MAX_LISTED_DECISIONS])
    if len(rows) > MAX_LISTED_DECISIONS:
        show(f"And {len(rows) - MAX_LISTED_DECISIONS} more; --json has them all.")
    if now_at == then_at:
        show(f"The same as in the run: {counted(len(now), 'decision')}.")
        return
    show(f"{counted(len(added), 'decision')} that the run did not make; {len(dropped)} of its own left out.")
    if not lossless:
        show("The run's tolerance can move a close decision; `trimtab run --tolerance 0` stores it exactly.")


def _score_text(score: "Score") -> str:
    return (
        f"fire on {score.caught} of {counted(score.wanted, 'evaluation')} where it was wanted,"
        f" and on {score.false_alarms} of {score.unwanted} where it was not"
    )


def _lesson_lines(lesson: "LearnedRules") -> list[str]:
    if lesson.problem:
        return [f"{lesson.actuator}: no rule, since {lesson.problem}."]
    head = f"{lesson.actuator}: learned from {counted(len(lesson.trained_on), 'run')}."
    if not lesson.learned or not lesson.shipped:
        return [f"{head} It is untested: there are too few to hold any out."]
    return [
        f"{head} On {counted(len(lesson.held_out), 'run')} held out:",
        f"  the learned rules {_score_text(lesson.learned)};",
        f"  the shipped rules {_score_text(lesson.shipped)}.",
    ]


@click.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option("--tag", "tags", metavar="KEY=VALUE", multiple=True, help="Only runs with this tag.")
@click.option("-o", "--output", type=options.OUTPUT, help="The file to write. [default: stdout]")
@options.as_json
def learn(runs: tuple[str, ...], tags: tuple[str, ...], output: Path | None, as_json: bool) -> None:
    """Learn a rule file from the trials of stored runs, and from what people set by hand.

    It takes the latest 200 runs unless some are named, and reports how it does on those that it holds out.

    \b
    Example:
      trimtab rules learn -o learned.yaml
      trimtab rules replay last learned.yaml
    """
    from ...daemon.replay.examples import examples_of
    from ...rules.learning import learn_rules
    from ...rules.loader import load_rules
    from ...rules.shipped import SHIPPED
    from ...rules.writer import write_rules
    from ..runs import newest_runs, open_run

    def named() -> Iterator["Run"]:
        for name in runs:
            with open_run(name) as run:
                yield run

    wanted, by_file = options.pairs(tags, "tag", "size=large").items(), {}
    count, chosen = (len(runs), named()) if runs else newest_runs()
    for run in progress(chosen, "Reading runs", count if runs else min(count, MAX_LEARNED_RUNS)):
        try:
            if run.state != "running" and wanted <= run.job.tags.items():
                by_file[run.path.name] = examples_of(run)
        except UserError as error:
            say(f"trimtab: {error}")
        if not runs and len(by_file) == MAX_LEARNED_RUNS:
            break
    examples = [by_file[name] for name in sorted(by_file)]  # oldest first
    base, lessons = learn_rules(examples, load_rules(SHIPPED))
    report = [line for lesson in lessons for line in _lesson_lines(lesson)]
    if not lessons:
        raise UserError(
            f"nothing to learn from, with no action in {counted(len(examples), 'run')}; let `trimtab run`"
            " repair a job, or steer one with `trimtab set`"
        )
    if not base.rules:
        raise UserError("nothing could be learned. " + " ".join(report))
    heading = ["Learned by `trimtab rules learn`. Use it with `trimtab run --rules FILE`.", *report]
    text = "".join(f"# {printable(line)}\n" for line in heading) + "\n" + write_rules(base)
    if output:
        with replacing(output) as file:
            file.write(text.encode())
    if as_json:
        described = [
            lesson._asdict()
            | {
                key: s and s._asdict()
                for key, s in (("learned", lesson.learned), ("shipped", lesson.shipped))
            }
            for lesson in lessons
        ]
        show_json({"actuators": described, "rules": [rule.text for rule in base.rules], "text": text})
    elif output:
        show(*report, f"Wrote {counted(len(base.rules), 'rule')} to {output}.")
    else:
        sys.stdout.write(text)
        if not sys.stdout.isatty():
            say(*report)
