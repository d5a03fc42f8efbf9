"""Edits to a job's command line. Each touches only a wrapper, a launcher or make."""

import re
from collections.abc import Collection, Mapping, Sequence

LAUNCHERS = re.compile(r"(mpirun|mpiexec|orterun|prterun)([._].*)?|srun")
_WRAPPERS = ("env", "time", "nice", "nohup", "timeout", "stdbuf", "taskset", "numactl", "chrt", "ionice")
_NUMACTL_MASK = re.compile(r"(-C|-N|--physcpubind|--cpunodebind)(=?.+)?")
# The options of Open MPI, Hydra and srun that take no value. All others take one, and --mca two.
_FLAGS = re.compile(
    r"--?(allow-run-as-root|(no-?)?oversubscribe|use-hwthread-cpus|report-bindings|tag-output|timestamp-output"
    r"|display-\w+|nolocal|noprefix|quiet|verbose|label|exclusive|exact|overlap|overcommit|pty|unbuffered"
    r"|prepend-rank|genvall|envall|kill-on-bad-exit|[lquvOK])|--.*=.*|-[cnN]\d+"
)


def _base(word: str) -> str:
    return word.rpartition("/")[2]


def _front(argv: Sequence[str]) -> range:
    """Where a wrapper or a launcher may stand: nowhere, unless the command begins with one."""
    wrapped = argv and (_base(argv[0]) in _WRAPPERS or LAUNCHERS.fullmatch(_base(argv[0])))
    return range(len(argv) if wrapped else 0)


def launcher_options(argv: Sequence[str]) -> tuple[int, list[list[str]]] | None:
    """The launcher's place, and each of its options with its values."""
    place = next((i for i in _front(argv) if LAUNCHERS.fullmatch(_base(argv[i]))), None)
    if place is None or ":" in argv:  # several programs, each with its own options
        return None
    options, i = [], place + 1
    while i < len(argv) and argv[i].startswith("-") and argv[i] != "--":
        pair = argv[i].lstrip("-") in ("mca", "gmca", "prtemca", "pmixmca", "env", "genv")
        length = 1 if _FLAGS.fullmatch(argv[i]) else 3 if pair else 2
        options.append(list(argv[i : i + length]))
        i += length
    return place, options


def with_launcher_options(argv: Sequence[str], new: Sequence[str], replaced: str) -> list[str] | None:
    """`replaced` matches the options that give way. None if the launcher is not on the command line."""
    if not (found := launcher_options(argv)):
        return None
    place, options = found
    kept = [word for option in options if not re.fullmatch(replaced, option[0]) for word in option]
    return [*argv[: place + 1], *new, *kept, *argv[place + 1 + sum(map(len, options)) :]]


def with_build_jobs(argv: Sequence[str], count: int) -> list[str] | None:
    """None unless the command is make or ninja, with a -j."""
    words = list(argv)
    for i, word in enumerate(words if words and _base(words[0]) in ("make", "gmake", "ninja") else ()):
        if re.fullmatch(r"-j\d*|--jobs(=\d+)?", word):
            separate = not word[-1].isdecimal() and "".join(words[i + 1 : i + 2]).isdecimal()
            return [*words[:i], f"-j{count}", *words[i + (2 if separate else 1) :]]
    return None


def without_masks(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The command without taskset, and without numactl's choice of CPUs; and the names of those."""
    words, names = list(argv), []
    for i in reversed(_front(argv)):
        if _base(words[i]) == "taskset":
            mask = next((j for j in range(i + 1, len(words)) if not words[j].startswith("-")), len(words))
            if mask + 1 < len(words):
                del words[i : mask + 1]
                names.append("taskset")
        elif _base(words[i]) == "numactl" and (
            found := _NUMACTL_MASK.fullmatch("".join(words[i + 1 : i + 2]))
        ):
            del words[i + 1 : i + (2 if found[2] else 3)]
            if not "".join(words[i + 1 : i + 2]).startswith("-"):
                del words[i]
            names.append("numactl")
    return words, names


def without_variables(argv: Sequence[str], names: Collection[str]) -> list[str]:
    """Where `env` or mpirun's -x sets them, which would override a value from outside."""
    words: list[str] = []
    in_env = False
    for i, word in enumerate(argv):
        name, equals, _ = word.partition("=")
        if equals and name in names and (in_env or (i in _front(argv) and words[-1] == "-x")):
            if not in_env:
                words.append(name)
            continue
        if in_env and not equals and not word.startswith("-") and _base(words[-1]) == "env":
            words.pop()  # it has nothing left to set
        in_env = (i in _front(argv) and _base(word) == "env") or (in_env and bool(equals))
        words.append(word)
    return words


def set_in_a_script(argv: Sequence[str], names: Mapping[str, object]) -> list[str]:
    """Those of these variables that the text of a shell's command sets."""
    return [
        name
        for name in names
        if any(re.search(rf"(^|[\s;]){re.escape(name)}=\S*[\s;]", word) for word in argv)
    ]
