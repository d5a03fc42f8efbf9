"""The names of phases."""

PHASES = ("unknown", "compute", "serial", "contended", "communication", "io", "waiting")
"""As rules spell them. A phase signal is a place in this list, so new ones go last."""
PHASE_SIGNALS = ("phase", "next_phase", "task_phase")


def phase_label(name: str) -> str:
    """As reports spell it."""
    return "I/O" if name == "io" else name


def activity_of(name: str) -> str:
    """The phase that trials and memory go by: 'compute', 'io' or 'waiting'.

    Contention and its repair turn the working phases into one another, so those count as one.
    """
    return name if name in ("io", "waiting") else "compute"
