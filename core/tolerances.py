"""How far a recorded value may be from the truth: a share of its metric's scale."""

from collections.abc import Collection, Iterable, Mapping

from .errors import UserError, suggest

DEFAULT_TOLERANCE = 0.05
EVERY_METRIC = "*"

Tolerances = Mapping[str, float]
"""By metric, or for EVERY_METRIC that has none of its own."""


def tolerance_of(metric: str, tolerances: Tolerances) -> float:
    return tolerances.get(metric, tolerances.get(EVERY_METRIC, DEFAULT_TOLERANCE))


def parse_share(text: str) -> float:
    word = text.strip().lower().replace(",", ".")
    try:
        share = 0.0 if word == "lossless" else float(word.removesuffix("%")) / (100 if "%" in word else 1)
    except ValueError:
        share = -1.0
    if not 0 <= share <= 1:
        raise UserError(
            f"'{text}' is not a tolerance; give a share from 0 to 1, such as 0.05, 5% or lossless"
        )
    return share


def parse_tolerances(words: Iterable[str], metrics: Collection[str]) -> dict[str, float]:
    """From words such as '0.05' and 'cpu=1%'."""
    found: dict[str, float] = {}
    by_lower = {metric.lower(): metric for metric in metrics} | {EVERY_METRIC: EVERY_METRIC}
    for word in words:
        before, _, text = word.rpartition("=")
        written = before if before in metrics else before.strip()
        name = written if written in metrics else by_lower.get(written.lower() or EVERY_METRIC)
        if name is None:
            raise UserError(f"'{written}' is no metric; {suggest(written, metrics)}")
        if found.setdefault(name, share := parse_share(text)) != share:
            raise UserError(f"the tolerance of {written or 'every metric'} is given twice; keep one")
    return found
