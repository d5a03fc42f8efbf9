"""The `trimtab` command."""

import io
import os
import signal
import sys
from importlib import import_module

import click

from ..core.errors import UserError, suggest
from .output import say

# Each command with its module, which is loaded only when it is wanted.
GROUPS = {
    "Watch and steer": {
        "run": "watching",
        "watch": "watching",
        "jobs": "live",
        "attach": "live",
        "set": "live",
        "undo": "live",
        "verify": "verify",
    },
    "Look back": {"runs": "history", "report": "history", "explain": "explain", "export": "history"},
    "Experiment and analyse": {
        "experiment": "experiment",
        "compare": "analysis",
        "anova": "analysis",
        "select": "analysis",
    },
    "Rules and reduction": {"rules": "rules", "reduce": "traces", "restore": "traces"},
    "Services": {"agent": "services", "aggregator": "services", "keys": "keys"},
    "This machine": {
        "doctor": "machine",
        "topology": "machine",
        "metrics": "machine",
        "completion": "machine",
    },
}
_MODULES = {name: module for group in GROUPS.values() for name, module in group.items()}


class _Grouped(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing:
                return None
            raise UserError(f"'{cmd_name}' is no command; {suggest(cmd_name, _MODULES)}")
        found = vars(import_module(f".commands.{_MODULES[cmd_name]}", __package__)).values()
        return next(one for one in found if isinstance(one, click.Command) and one.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in GROUPS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(title):
                formatter.write_dl([(f"{one.name:10}", one.get_short_help_str(200)) for one in commands])


@click.group(cls=_Grouped, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="trimtab", prog_name="trimtab")
def trimtab() -> None:
    """Watch compute jobs, repair their placement and threads while they run, and learn what to set next time.

    \b
    Example:
      trimtab run -- mpirun -np 2 lmp -in in.lj
      trimtab report last
    """


def main() -> None:
    # Trimtab's own arrays are small, and a BLAS pool would spin on the job's CPUs. Jobs never see this.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = trimtab.main(prog_name="trimtab", standalone_mode=False)
        if sys.stdout:
            sys.stdout.flush()
        sys.exit(status)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        where = error.ctx.command_path if error.ctx else "trimtab"
        say(f"trimtab: {error.format_message()} See `{where} --help`.")
    except UserError as error:
        say(f"trimtab: {error}")
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        say(f"trimtab: {error.filename or 'cannot go on'}: {error.strerror or error}")
        os._exit(2)  # without another try at flushing stdout
    sys.exit(2)
