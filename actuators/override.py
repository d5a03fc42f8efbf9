"""What people have set one thing to, for a whole job or for some of its ranks."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from ..core.cpulist import name_ranks

Ranks = Collection[int]
"""Empty for the whole job."""


class Override(NamedTuple):
    """A value for each rank. None leaves a process as it would be without a person's setting."""

    everyone: Any = None
    by_rank: Mapping[int, Any] = {}

    def of(self, rank: int | None) -> Any:
        return self.everyone if rank is None else self.by_rank.get(rank, self.everyone)

    def changed(self, ranks: Ranks, value: Any) -> "Override":
        if not ranks:
            return Override(value)
        merged = {**self.by_rank, **dict.fromkeys(ranks, value)}
        return Override(self.everyone, {rank: own for rank, own in merged.items() if own != self.everyone})

    @property
    def empty(self) -> bool:
        return self.everyone is None and not self.by_rank

    def words(self, label: Callable[[Any], str]) -> str:
        """Such as '2 threads, but 1 thread in rank 0'."""
        groups: dict[Any, list[int]] = {}
        for rank, value in self.by_rank.items():
            groups.setdefault(value, []).append(rank)
        parts = " and ".join(
            f"{'not' if value is None else label(value)} in {name_ranks(ranks)}".strip()
            for value, ranks in groups.items()
        )
        return parts if self.everyone is None else ", but ".join(filter(None, [label(self.everyone), parts]))
