"""`experiment` and its commands."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...core.errors import UserError
from ..output import replacing, say, show, show_json, show_table
from . import options

if TYPE_CHECKING:
    from ...experiments.results import Experiment


def _is_pack(name: str) -> bool:
    return name.lower().endswith((".tar.gz", ".tgz")) and Path(name).is_file()


def is_experiment(name: str) -> bool:
    from ...experiments.results import experiment_names

    return _is_pack(name) or name in experiment_names()


@contextlib.contextmanager
def opened(name: str) -> Iterator["Experiment"]:
    """By its name, or from a pack."""
    from ...experiments.packs import unpack
    from ...experiments.results import Experiment

    if not _is_pack(name):
        yield Experiment.named(name)
        return
    with tempfile.TemporaryDirectory() as folder:
        yield unpack(Path(name), Path(folder))


_running_options = options.together(
    click.option("--name", "new_name", help="Store it under this name."),
    click.option("--dry-run", is_flag=True, help="Only show what would be built and run, in order."),
    click.option("--slurm", is_flag=True, help="Submit it as a job array, with one task for each block."),
    click.option("--no-wait", is_flag=True, help="With --slurm, return once it is submitted."),
    options.as_json,
)  # fmt: skip


@click.group()
def experiment() -> None:
    """Run designed experiments, and learn which settings matter.

    \b
    Example:
      trimtab experiment run examples/matvec/matvec.yaml
      trimtab experiment report matvec --html matvec.html
    """


@experiment.command("run")
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@_running_options
def run_file(
    file: Path, new_name: str | None, dry_run: bool, slurm: bool, no_wait: bool, as_json: bool
) -> None:
    """Run an experiment, or resume it.

    FILE may also be a folder with one YAML file. It exits with status 1 if any run failed.

    \b
    Example:
      trimtab experiment run matvec.yaml --dry-run
    """
    from ...experiments.designs import plan
    from ...experiments.loader import load_spec
    from ...experiments.results import Experiment
    from .experiment_progress import conduct, outcome, show_plan

    if file.is_dir():
        if len(inside := list(file.glob("*.y*ml"))) != 1:
            raise UserError(f"{file} is a folder with {len(inside)} YAML files; name the experiment's file")
        file = inside[0]
    spec = load_spec(file)
    spec.name, trials = new_name or spec.name, plan(spec)
    if dry_run:
        show_plan(spec, trials, as_json)
        return
    begun = Experiment.begin(spec, file.resolve().parent)
    conduct(begun, slurm=slurm, wait=not no_wait)
    found = outcome(begun)
    if as_json:
        show_json(found)
    if found["failed"]:
        raise SystemExit(1)


@experiment.command(hidden=True)
@click.argument("name")
@click.argument("number", type=int)
def block(name: str, number: int) -> None:
    """Run one block, as a task of a job array."""
    from ...experiments.results import Experiment
    from .experiment_progress import run_here

    run_here(found := Experiment.named(name), [trial for trial in found.remaining() if trial.block == number])


@experiment.command()
@click.argument("name", default="last")
@click.option("--response", help="Judge by this, and not by the file's first response.")
@options.html
@click.option("--rules", type=options.OUTPUT, help="Write the winner as a rule file, for `run --rules`.")
@click.option("--csv", "table", type=options.OUTPUT, help="Write every run, with its status and its metrics.")
@options.as_json
def report(
    name: str, response: str | None, html: Path | None, rules: Path | None, table: Path | None, as_json: bool
) -> None:
    """Say which setting is best, which are as good, and which factors and metrics matter.

    NAME may also be a pack. The default is `last`.

    \b
    Example:
      trimtab experiment report matvec --html matvec.html --rules best.yaml
    """
    from ...experiments.exports import results_csv, winner_rules
    from ...experiments.reproduction import conclusions_of
    from ...experiments.results import short_run_notes
    from ...reports.study import conclusions

    with opened(name) as found:
        if table:
            with replacing(table) as file:
                file.write(results_csv(found.results()).encode())
        concluded = conclusions_of(found, response)
        concluded.notes.extend(short_run_notes(found.results()))
        if rules:
            text = winner_rules(found, concluded)
            with replacing(rules) as file:
                file.write(text.encode())
        if html:
            from ...reports.html.experiment_page import write_experiment_page

            write_experiment_page(found, concluded, html)
        if as_json:
            show_json(conclusions.describe_conclusions(found, concluded))
        else:
            sections = [
                [
                    line
                    for ranking in concluded.rankings
                    for line in conclusions.ranking_lines(concluded, ranking)
                ],
                [*conclusions.factor_lines(concluded), *concluded.notes],
                list(conclusions.metric_lines(concluded)),
                list(conclusions.failure_lines(found.results())),
            ]
            show(
                conclusions.head_line(found), *(line for lines in sections if lines for line in ("", *lines))
            )
    for path in filter(None, (html, rules, table)):
        say(f"Wrote {path}")


@experiment.command("list")
@options.as_json
def list_experiments(as_json: bool) -> None:
    """List the experiments, oldest first.

    \b
    Example:
      trimtab experiment list
    """
    from ...experiments.results import Experiment, experiment_names, experiments_folder
    from .experiment_progress import counts

    found = []
    for name in experiment_names():
        try:
            found.append(counts(Experiment(experiments_folder() / name)))
        except UserError as error:
            say(f"trimtab: {error}")
    if as_json:
        show_json(found)
    elif found:
        keys = ("name", "planned", "done", "failed", "problem")
        show_table([key.upper() for key in keys], ([one[key] for key in keys] for one in found))
    else:
        say("No experiments yet. Make one with `trimtab experiment run FILE`.")


@experiment.command()
@click.argument("name")
@click.option("--output", "-o", type=options.OUTPUT, help="[default: NAME.tar.gz]")
def pack(name: str, output: Path | None) -> None:
    """Put an experiment, its results and its sources in one file.

    \b
    Example:
      trimtab experiment pack matvec
    """
    from ...experiments import packs
    from ...experiments.results import Experiment

    found = Experiment.named(name)
    if not (output := output or Path(f"{found.spec.name}.tar.gz")).name.lower().endswith((".tar.gz", ".tgz")):
        raise UserError(f"{output} would not be known as a pack; end its name with .tar.gz")
    with replacing(output) as file:
        sources = packs.pack(found, file)
    more = " and more" if len(sources) > 10 else ""
    say(f"Wrote {output}, with {', '.join(sources[:10]) or 'no sources'}{more}.")


@experiment.command()
@click.argument("name")
@_running_options
def repeat(name: str, new_name: str | None, dry_run: bool, slurm: bool, no_wait: bool, as_json: bool) -> None:
    """Do an experiment or a pack again, and say whether it reproduced.

    A pack holds commands, so look at a stranger's with --dry-run first.

    \b
    Example:
      trimtab experiment repeat matvec.tar.gz
    """
    import msgspec

    from ...experiments.designs import plan
    from ...experiments.reproduction import compare_experiments
    from ...experiments.results import Experiment, experiment_names, experiments_folder
    from ...reports.study.conclusions import comparison_lines
    from .experiment_progress import conduct, outcome, show_plan

    with opened(name) as first:
        if dry_run:
            show_plan(first.spec, plan(first.spec), as_json)
            return
        taken = experiment_names()

        def unfinished(other: str) -> bool:
            return (found := Experiment.named(other)).head.repeats == first.spec.name and bool(
                found.remaining()
            )

        names = (f"{first.spec.name}-{number}" for number in count(2))
        new_name = new_name or next(other for other in names if other not in taken or unfinished(other))
        source = experiments_folder() / new_name / "source" if _is_pack(name) else first.source
        again = Experiment.begin(msgspec.structs.replace(first.spec, name=new_name), source, first.spec.name)
        if not source.exists() and _is_pack(name):
            shutil.copytree(first.source, source)
        conduct(again, slurm=slurm, wait=not no_wait)
        found = outcome(again)
        if not again.remaining():
            found = compare_experiments(first, again)
    if as_json:
        show_json(found)
    elif "ratio" in found:
        show(*comparison_lines(found))
