"""`predict`."""

from collections.abc import Sequence

import click

from ...core.errors import UserError
from ..output import progress, say, show, show_json
from . import options


@click.command()
@click.argument("table", metavar="TABLE|RUN")
@click.option("--response", metavar="COLUMN", help="What to predict. [default: an experiment's time]")
@click.option("--at", metavar="P=512,N=9000", multiple=True, help="Each parameter's column and value.")
@click.option("--where", metavar="COLUMN=VALUE,...", multiple=True, help="Only these rows.")
@click.option(
    "--by", metavar="COLUMN", help="Fit each region that this column names. An experiment has `region`."
)
@click.option("--on", "other", metavar="PROFILE", help="For a run: its time on this machine.")
@click.option(
    "--what-if",
    "changes",
    metavar="memory=2",
    multiple=True,
    help="For a run: scale memory, cache, flops, clock or network.",
)
@options.counts
@options.profile
@options.as_json
def predict(
    table: str,
    response: str | None,
    at: Sequence[str],
    where: Sequence[str],
    by: str | None,
    other: str | None,
    changes: Sequence[str],
    flops: float | None,
    moved: float | None,
    profile: str | None,
    as_json: bool,
) -> None:
    """Predict a larger run from a scaling law, or a run's time on another machine.

    \b
    Example:
      trimtab predict runs.csv --response seconds --at ranks=512,size=9000
      trimtab predict last --what-if memory=2 --bytes 8e11
    """
    from ...experiments.predict import by_law, chosen_work, elsewhere
    from ...experiments.profiling import load_profile
    from ...reports.study import forecasts
    from ..inputs import open_regions, open_table, open_works

    conditions = options.conditions(where)
    if bool(at) == bool(other or changes):
        raise UserError("give --at, for a scaling law; or else --on or --what-if, for another machine")
    if at:
        point = options.numbers(at, "parameter", "ranks=512")
        data, experiment = open_table(table, [*filter(None, [response]), *point, *conditions])
        regions = open_regions(experiment) if experiment and by == "region" else None
        found = by_law(
            data,
            experiment,
            response,
            point,
            conditions,
            by,
            regions,
            lambda names: progress(names, "Fitting", len(names)),
        )
    else:
        factors = options.numbers(changes, "change", "memory=2")
        opened = open_works(table, flops, moved)
        work = chosen_work(table, opened.works, conditions)
        found = elsewhere(table, work, load_profile(profile or opened.host), other, factors)
    for warning in found["warnings"]:
        say(f"trimtab: warning: {warning}")
    if as_json:
        show_json(found)
    else:
        show(*forecasts.lines(found))
