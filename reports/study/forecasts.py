"""A prediction in words."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...analysis.prediction import WORTH_DOUBLING

MAX_LISTED = 10


def lines(found: Mapping[str, Any]) -> Iterator[str]:
    if work := found.get("signature"):
        yield (
            f"{found['value']:.4g} s ({found['low']:.4g} to {found['high']:.4g}), where it took"
            f" {work['seconds']:.4g} s."
        )
        yield f"From {found['model']}."
        yield (
            f"Signature: {work['flops']:.3g} FLOP, {work['bytes']:.3g} bytes and {work['messages']:.0f}"
            f" messages a rank ({work['source']})."
        )
        return
    at = ", ".join(f"{name}={value:g}" for name, value in found["at"].items())
    response = found["response"]
    subject = f"{response} of {found['of']}" if found["of"] else response
    unit = f" {found['unit']}" if found["unit"] else ""
    yield (
        f"At {at}, {subject} is {found['value']:.4g}{unit} (95% interval {found['low']:.4g} to"
        f" {found['high']:.4g})."
    )
    law = f"The likeliest law, with {found['weight']:.0%} of the weight: {response} = {found['model']}"
    yield f"{law}   ({found['law']})" if found["law"] else law
    if check := found["backtest"]:
        yield (
            f"As a check, the runs up to {check['parameter']}={check['up_to']:g} predict"
            f" {check['parameter']}={check['at']:g} with an error of {check['error']:+.1%}."
        )
    elif found["points"] > 2:
        yield (
            f"Over {found['points']} points, it misses one that is left out by"
            f" {found['cross_validated_error']:.1%}."
        )
    for name, count in found["enough"].items():
        yield f"Past {name}={count:,}, more is waste: doubling it saves under {WORTH_DOUBLING:.0%}."
    if found["parts"]:
        yield f"{found['dominant']} will dominate:"
        yield from (
            f"  {p['value']:10.4g}  ({p['low']:.3g} to {p['high']:.3g})  {p['name']}: {p['model']}"
            for p in found["parts"][:MAX_LISTED]
        )
