"""An ANOVA and a selection, as JSON and in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from ...analysis.anova import ALPHA, DESIGNS, Anova
from ...analysis.selection import COLLINEAR_BELOW, Selection
from ...core.errors import UserError
from ...core.frames.layout import LOOSE_UNITS
from ...core.text import counted, series
from ...core.tolerances import DEFAULT_TOLERANCE
from ...sensors.catalogue import METRICS

ANOVA_HEADERS = ("TERM", "DF", "SUM OF SQUARES", "MEAN SQUARE", "F", "P", "SHARE", "PARTIAL η²", "ERROR")


def describe_anova(result: Anova) -> dict[str, Any]:
    total, residual = float(result.model.y @ result.model.y), result.errors["residual"]
    return {
        "response": result.response,
        "factors": list(result.layout.factors),
        "block": result.layout.block,
        "design": DESIGNS[len(result.layout.plots)],
        "n": len(result.y),
        "balanced": result.balanced,
        "terms": {name: test._asdict() for name, test in result.terms.items()},
        "errors": {name: error._asdict() for name, error in result.errors.items()},
        "confounded_with_block": result.confounded_with_block,
        "r_squared": 1 - sum(error.ss for error in result.errors.values()) / total,
        "residual_sd": residual.ms**0.5,
    }


def anova_rows(result: Anova) -> Iterator[list[object]]:
    """Each error follows the terms that are tested against it."""
    for stratum, error in result.errors.items():
        for name, t in result.terms.items():
            if t.error == stratum:
                p = f"{t.p:.2g} *" if t.p < ALPHA else f"{t.p:.2g}"
                yield [
                    name,
                    t.df,
                    f"{t.ss:.6g}",
                    f"{t.ss / t.df:.6g}",
                    f"{t.f:.4g}",
                    p,
                    f"{t.share:.1%}",
                    f"{t.partial_eta_squared:.2f}",
                    stratum,
                ]
        yield [f"({stratum} error)", error.df, f"{error.ss:.6g}", f"{error.ms:.6g}", *[""] * 5]


def selection_lines(found: Selection) -> Iterator[str]:
    estimates = found.estimates
    yield (
        f"{counted(len(found.metrics), 'metric')} over {found.runs:,} runs have about"
        f" {counted(found.dimension, 'dimension')}."
    )
    yield (
        f"  95% of the variance: {estimates['variance']}. Eigenvalues above 1: {estimates['kaiser']}."
        f" The scree's elbow: {estimates['elbow']}."
    )
    if found.collinear:
        yield (
            f"  They are collinear: the smallest eigenvalue is {found.eigenvalues[-1]:.2g}, under"
            f" {COLLINEAR_BELOW}."
        )
    yield f"Selected by {'SVD' if found.method == 'svd' else 'entropy'}: {', '.join(found.selected)}."
    if found.correlations:
        closest = [f"{name} ({r:+.2f})" for name, r in list(found.correlations.items())[:5]]
        yield f"Most correlated with {found.response}: {series(closest, 5)}."


def effect_lines(effects: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    moved: dict[str, list[str]] = {}
    for effect in sorted(effects, key=lambda effect: -effect["share"]):
        terms = moved.setdefault(effect["metric"], [])
        if effect["significant"] and effect["share"] >= 0.005:
            terms.append(f"{effect['term']} ({effect['share']:.0%})")
    for metric, terms in moved.items():
        if terms:
            yield f"{metric} is moved by {series(terms)}."
    if unmoved := [metric for metric, terms in moved.items() if not terms]:
        yield f"No factor moves {series(unmoved, 6)}."


def tight_settings(selected: Sequence[str]) -> str:
    """For agents. Columns that are not among trimtab's metrics are passed over."""
    if not (metrics := [name for name in selected if name in METRICS]):
        raise UserError(
            "none of the selected columns is a metric of trimtab's; select from an experiment, or"
            " from `trimtab export`"
        )
    shares = dict.fromkeys(metrics, DEFAULT_TOLERANCE / LOOSE_UNITS)
    return yaml.safe_dump({"agent": {"tolerance": shares}}, sort_keys=False)
