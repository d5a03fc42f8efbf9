"""A client's command or request for snapshots, sent to each of a job's nodes."""

from dataclasses import dataclass, field

from ...core.cpulist import name_ranks
from ...core.messages import Command, Message, Reply, SnapshotReply, SnapshotRequest
from ...core.text import series


@dataclass
class FanOut:
    """The replies to one request, as they come in."""

    question: Command | SnapshotRequest
    nodes: list[str]
    """All of the job's."""
    waiting: dict[str, str]
    """The host of each session that has yet to reply."""
    deadline: float
    replies: dict[str, Reply] = field(default_factory=dict)
    """By host."""

    def answer(self) -> Message:
        """From the replies so far."""
        if isinstance(self.question, SnapshotRequest):
            return SnapshotReply(
                self.nodes, [reply.snapshot for reply in self.replies.values() if reply.snapshot]
            )
        silent = Reply(False, "its agent does not answer")
        replies = self.replies | dict.fromkeys(self.waiting.values(), silent)
        hosts: dict[str, list[str]] = {}
        for host, reply in sorted(replies.items()):
            hosts.setdefault(reply.text, []).append(host)
        hosts.pop("", None)
        texts = (
            list(hosts)
            if len(hosts) == 1 and all(r.text for r in replies.values())
            else [f"{series(names)}: {text}" for text, names in hosts.items()]
        )
        ok = all(reply.ok for reply in replies.values())
        if ok and (
            missing := set(self.question.ranks).difference(*(reply.ranks for reply in replies.values()))
        ):
            ok, texts = False, [f"the job has no {name_ranks(missing)}", *texts]
        return Reply(ok, ("\n" if ok else "; ").join(texts))
