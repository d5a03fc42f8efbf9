"""What is doubtful in a rule base that is valid."""

from .loader import unknown_metrics
from .model import RuleBase, clauses


def warnings(base: RuleBase) -> list[tuple[int, str]]:
    """Pairs of a line and a sentence, in the file's order."""
    read = {clause.input for rule in base.rules for clause in clauses(rule.condition)}
    texts = " ".join(f"{output.finding} {output.advice}" for output in base.outputs.values())
    concluded = {name for rule in base.rules for name, _ in rule.conclusions}
    found = unknown_metrics(base)
    for name, variable in base.inputs.items():
        if name not in read and f"${name}" not in texts:
            found.append((variable.line, f"nothing reads input '{name}'"))
    found += [
        (output.line, f"no rule concludes output '{name}'")
        for name, output in base.outputs.items()
        if name not in concluded
    ]
    found += [(rule.line, "a rule with weight 0 never fires") for rule in base.rules if not rule.weight]
    return sorted(found)
