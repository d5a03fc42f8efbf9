"""Pictures of a rule base: its terms, and each output's control surface."""

import io
import warnings
from collections import Counter
from collections.abc import Collection
from math import ceil
from pathlib import Path
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...core.errors import UserError, suggest
from ...core.phases import PHASE_SIGNALS
from ...rules.engine import MIN_STRENGTH, Engine, Memberships, corners
from ...rules.model import Input, Output, RuleBase, clauses, narrowed
from ...rules.near_misses import calls_for
from ...rules.solver import Demand, Solver, TooHardError

COLUMNS = 4
MAX_PANELS = 120
GRID = 61


def plot_rules(base: RuleBase, outputs: Collection[str], path: Path) -> bytes:
    """A picture of these outputs, or of all, of the kind that the path's name asks for."""
    if (kind := path.suffix.lower().removeprefix(".")) not in ("png", "svg", "pdf"):
        raise UserError(f"cannot tell what kind of picture {path} is; end its name with .png, .svg or .pdf")
    if unknown := [name for name in outputs if name not in base.outputs]:
        raise UserError(f"'{unknown[0]}' is no output; {suggest(unknown[0], base.outputs)}")
    base = narrowed(base, outputs) if outputs else base
    if len(base.inputs) + 2 * len(base.outputs) > MAX_PANELS:
        raise UserError(f"that is more than the limit of {MAX_PANELS} panels; choose outputs with --rule")
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        _figure(base).savefig(picture, format=kind)
    return picture.getvalue()


def _figure(base: RuleBase) -> Figure:
    variables = {**base.inputs, **base.outputs}
    concluded = [name for name in base.outputs if narrowed(base, [name]).rules]
    count = len(variables) + len(concluded)
    columns = min(COLUMNS, count)
    figure = Figure((4 * columns, 3 * ceil(count / columns)), layout="constrained")
    panels = (figure.add_subplot(ceil(count / columns), columns, i + 1) for i in range(count))
    for name, variable in variables.items():
        _terms(next(panels), name, variable)
    for name in concluded:
        _surface(next(panels), narrowed(base, [name]), name)
    return figure


def _span(variable: Input | Output) -> tuple[float, float]:
    """The range, less a long tail over which no term changes."""
    low, high = variable.range
    last = max((x for term in variable.terms.values() for x in corners(term) if low < x < high), default=high)
    return low, high if high - low < 20 * (last - low) else 2 * last - low


def _terms(axes: Axes, name: str, variable: Input | Output) -> None:
    x = np.linspace(*_span(variable), 400)
    curves = Memberships(list(variable.terms.values()))(np.tile(x, (len(variable.terms), 1)))
    axes.legend(axes.plot(x, curves.T), variable.terms, fontsize="small")
    axes.set(title=f"{'Input' if isinstance(variable, Input) else 'Output'} {name}", ylabel="membership")


def _held(base: RuleBase, name: str) -> dict[str, float]:
    """Inputs under which a rule calls for the output, so that the surface shows it turning on."""
    witnesses = Solver(base)
    held = {name: sum(variable.range) / 2 for name, variable in base.inputs.items()}
    for level in (0.99, MIN_STRENGTH):
        for rule in (rule for rule in base.rules if calls_for(rule, name, base.outputs[name])):
            try:
                if (box := witnesses.find([Demand(rule.condition, level)])) is not None:
                    return held | witnesses.example(box)
            except TooHardError:
                return held
    return held


def _surface(axes: Axes, base: RuleBase, name: str) -> None:
    """Over the two inputs that its rules read most. It is blank where no rule fires."""
    read = Counter(clause.input for rule in base.rules for clause in clauses(rule.condition))
    shown = sorted(read, key=lambda n: (base.inputs[n].metric in PHASE_SIGNALS, -read[n]))[:2]
    held, (low, high) = _held(base, name), base.outputs[name].range
    grid = np.meshgrid(*(np.linspace(*_span(base.inputs[n]), GRID) for n in shown))
    values = held | {n: points.ravel() for n, points in zip(shown, grid, strict=True)}
    inputs = np.array([np.broadcast_to(values[n], grid[0].size) for n in base.inputs])
    surface = Engine(base).infer(inputs).outputs[0].reshape(grid[0].shape)
    if len(shown) == 1:
        axes.plot(grid[0], surface)
        axes.set(ylabel=name, ylim=(low, high))
    else:
        axes.figure.colorbar(axes.pcolormesh(*grid, surface, vmin=low, vmax=high, rasterized=True))
        axes.set(ylabel=shown[1])
    rest = ", ".join(f"{n}={held[n]:g}" for n in read if n not in shown)
    axes.set(
        title=f"Surface of {name}",
        xlabel=shown[0] + (f"\n{fill(f'at {rest}', 48, max_lines=3)}" if rest else ""),
    )
