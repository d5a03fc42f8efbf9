"""The `trimtab` command."""

import io
import os
import signal
import sys

import click

from ..core.errors import UserError
from .commands import explain, history, keys, live, machine, rules, services, traces, verify, watching
from .output import say


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="trimtab", prog_name="trimtab")
def trimtab() -> None:
    """Watch compute jobs, repair their placement and threads while they run, and learn what to set next time.

    \b
    Example:
      trimtab run -- mpirun -np 2 lmp -in in.lj
      trimtab report last
    """


for command in (
    watching.run, watching.watch, live.jobs, live.set_knobs, live.undo, history.runs, history.report,
    history.export, rules.rules, machine.topology, machine.metrics, services.agent, services.aggregator,
    machine.doctor, keys.keys, verify.verify, explain.explain, traces.reduce, traces.restore,
):  # fmt: skip
    trimtab.add_command(command)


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
