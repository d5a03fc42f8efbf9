"""The `trimtab` command."""

import io
import os
import signal
import sys
from importlib import import_module

import click

from ..core.errors import PointedError, UserError, suggest
from ..core.text import printable
from .output import say

# Each command's module, which is loaded only when it is wanted, and its line in the help.
GROUPS = {
    "Watch and steer": {
        "run": ("watching", "Run a command: watch it, repair it, and store the run."),
        "watch": ("watching", "The same for a process tree that is already running."),
        "jobs": ("live", "List the live jobs."),
        "attach": ("live", "Watch and steer them in the terminal."),
        "stacks": ("stacks", "Show where one's processes and ranks are now."),
        "set": ("live", "Steer one from a script."),
        "undo": ("live", "Undo every change to one."),
        "verify": ("verify", "Check whether a program's OpenMP teams may be shrunk."),
    },
    "Look back": {
        "runs": ("history", "List the finished runs."),
        "report": ("history", "Say what happened in one, and what to set next time."),
        "explain": ("explain", "Say why the rules acted, or why not."),
        "export": ("history", "Print its samples, as CSV or for Perfetto."),
        "usage": ("usage", "Add up what jobs were given, used, wasted and saved."),
        "nodes": ("usage", "Name the nodes that are slower than their peers."),
    },
    "Experiment and analyse": {
        "tune": ("tune", "Find the fastest way to start a command, and prove it."),
        "experiment": ("experiment", "Run designed experiments, and report on them."),
        "compare": ("analysis", "Compare runs or experiments, and their systems."),
        "anova": ("analysis", "Say which factors matter."),
        "select": ("analysis", "Choose the few metrics that describe a set of runs."),
    },
    "Ask and predict": {
        "query": ("soft", "Ask in words which rows, threads or regions fit."),
        "rank": ("soft", "Score and rank them, and find bottlenecks."),
        "similar": ("soft", "Say which are alike, and cluster them."),
        "machine": ("models", "Measure this machine's profile."),
        "stencil": ("models", "Write a stencil in C, with an experiment on it."),
        "roofline": ("models", "Place runs under the roofline, and name their bound."),
        "predict": ("predict", "Predict a larger run, or one on another machine."),
    },
    "Rules and reduction": {
        "rules": ("rules", "Try, check, replay and learn rule files."),
        "reduce": ("traces", "Play a trace through the reduction."),
        "restore": ("traces", "Print that trace again, from its frames."),
    },
    "Services": {
        "agent": ("services", "Sample this node, and repair its jobs."),
        "aggregator": ("services", "Store runs, answer clients, and serve Prometheus."),
        "keys": ("keys", "Make, list and revoke the agents' keys."),
    },
    "This machine": {
        "doctor": ("machine", "Say what trimtab can sense and steer here."),
        "topology": ("machine", "Show the cores, sockets, caches and NUMA nodes."),
        "metrics": ("machine", "List every metric."),
        "completion": ("machine", "Print a shell's completion script."),
    },
}
_MODULES = {name: module for group in GROUPS.values() for name, (module, _) in group.items()}


class _Grouped(click.Group):
    """The commands, listed by subject and each loaded when it is called."""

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
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:10}", summary) for name, (_, summary) in group.items()])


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
    except PointedError as error:
        from rich.cells import cell_len

        say(
            f"trimtab: {error}",
            f"  {error.before}{error.after}",
            "  " + " " * cell_len(printable(error.before)) + "^",
        )
    except UserError as error:
        say(f"trimtab: {error}")
    except ModuleNotFoundError as error:
        say(f"trimtab: this needs {error.name}, which trimtab-node leaves out; install the package trimtab")
    except MemoryError:
        say("trimtab: there is not enough memory for this input; split it, or allow more (see `ulimit -v`)")
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        say(f"trimtab: {error.filename or 'cannot go on'}: {error.strerror or error}")
        os._exit(2)  # without another try at flushing stdout
    sys.exit(2)
