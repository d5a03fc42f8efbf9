"""Usage as rows and sentences."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ..core.usage import Charge, NodePace, WastefulJob

COLUMNS = Charge.__struct_fields__
HEADERS = ("JOBS", "ALLOCATED", "USED", "WASTED", "WASTED %", "SAVED", "GiB-H ALLOCATED", "GiB-H USED")
UNITS = (
    "In core-hours. Wasted is idle or spinning. Saved counts only gains that were measured, at the low end of"
    " their intervals."
)
LISTED_JOBS = 5


def describe_charge(charge: Charge) -> dict[str, Any]:
    fields = msgspec.structs.asdict(charge)
    return {name: round(value, 3) if isinstance(value, float) else value for name, value in fields.items()}


def hours(seconds: float) -> str:
    """With three figures, or to a ten-thousandth."""
    amount = seconds / 3600
    return f"{amount:,.{next((d for d in range(4) if amount >= 10 ** (2 - d)), 4) if amount else 0}f}"


def charge_table(charges: Sequence[Charge]) -> tuple[list[str], list[list[object]]]:
    """The headers after the first, and the rows. GPUs and energy have columns only where there are any."""
    headers: list[str] = [*HEADERS]
    rows = [_cells(charge) for charge in charges]
    if any(charge.allocated_gpu_seconds for charge in charges):
        headers += ["GPU-H ALLOCATED", "GPU-H WASTED"]
        for row, charge in zip(rows, charges, strict=True):
            amounts = charge.allocated_gpu_seconds, charge.wasted_gpu_seconds
            row.extend(hours(amount) if charge.allocated_gpu_seconds else None for amount in amounts)
    if any(charge.energy_joules for charge in charges):
        headers.append("kWh")
        for row, charge in zip(rows, charges, strict=True):
            row.append(hours(charge.energy_joules / 1000) if charge.energy_joules else None)
    return headers, rows


def _cells(charge: Charge) -> list[object]:
    allocated, memory = charge.allocated_cpu_seconds, charge.allocated_memory_byte_seconds
    return [
        charge.key or None,
        charge.jobs,
        *map(hours, (allocated, charge.cpu_seconds, charge.wasted_cpu_seconds)),
        f"{charge.wasted_cpu_seconds / allocated:.0%}" if allocated else None,
        hours(charge.saved_cpu_seconds),
        *(hours(amount / 2**30) if memory else None for amount in (memory, charge.memory_byte_seconds)),
    ]


def worst_lines(jobs: Sequence[WastefulJob]) -> list[str]:
    lines = ["", "The jobs that wasted most:"] if jobs else []
    for job in jobs[:LISTED_JOBS]:
        own = job.charges
        lines.append(
            f"  {own.whole.key} of {job.user}, {hours(own.whole.wasted_cpu_seconds)}: {own.name[:60]}"
        )
        lines += [f"    {text}" for text in (own.trouble, own.cure and f"Next time: {own.cure}") if text]
    return lines


def pace_cells(pace: NodePace) -> list[object]:
    return [pace.node, pace.jobs, f"{pace.slowdown:.2f}×", "yes" if pace.slow else "no"]
