"""200 short shell jobs under a real Slurm on a loaded node. It needs root, as the test that it runs does."""

import os
import sys
from pathlib import Path

TEST = Path(__file__).resolve().parent.parent / "tests/cluster/test_accounting.py"

if __name__ == "__main__":
    command = [sys.executable, "-m", "pytest", "-qs", "--idle-wait=0", str(TEST), "-k", "no_short_shell_job"]
    os.execve(sys.executable, command, {"SHORT_JOBS": "200", "CI": "1"} | dict(os.environ))
