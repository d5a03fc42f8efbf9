"""Jobs that end while their agent's spool is full."""

from pathlib import Path
from types import SimpleNamespace

from simulation import new_job

from trimtab.core import messages
from trimtab.core.records import Ending, Finding, Gap, Note, Task
from trimtab.daemon.agent.batcher import NEVER, Batcher
from trimtab.daemon.agent.events import Events
from trimtab.daemon.agent.recording import Recording
from trimtab.daemon.aggregator.ingest import Ingest
from trimtab.daemon.aggregator.live import Live
from trimtab.daemon.outbox import Outbox
from trimtab.daemon.transport.link import Uplink
from trimtab.daemon.transport.spool import Spool
from trimtab.store.folder import open_each, run_paths


def test_no_ending_finding_or_gap_is_lost_even_across_a_restart():
    uplink, jobs = Uplink("node1", "s1", Spool(Path("spool"), 4 * 4096)), []
    batcher = Batcher(uplink, jobs, Events())
    while uplink.fullness < 1:
        uplink.own.put(0, [(0, b"\0")], [])
    for number in range(10):
        job, outbox = new_job(f"a{number}"), Outbox(0.0)
        parts = {
            "recording": Recording(job, outbox),
            "tick_seconds": lambda _: 1,
            "write_usage": lambda: None,
        }
        parts["tree"] = SimpleNamespace(threads=[], processes={})
        jobs[:] = [SimpleNamespace(job=job, outbox=outbox, **parts)]
        for record in (job, Task("p1", 1, None, "app"), Finding("f", "stacked", 0, 1, 1, 1, "", "", [])):
            outbox.write(record)
        assert batcher.send(1, flush=True) == NEVER
        outbox.write(Ending(wall_seconds=5, cpu_seconds=1))
        assert batcher.send(5, flush=True, ended=jobs[0]) != NEVER

    uplink, ingest = Uplink("node1", "s2", Spool(Path("spool"), 4 * 4096)), Ingest(Path("runs"), Live())
    for now in range(10, 30):
        answers = ingest.tick(now)
        while data := uplink.current.outgoing(now):
            uplink.current.sent(now)
            answers += ingest.receive(now, b"1", messages.decode(data))
        for _, answer in answers:
            uplink.receive(now, answer)
    found = [
        (
            run.state,
            len(run.records(Finding)),
            run.records(Gap)[0].end,
            len(run.records(Task)),
            len(run.records(Note)),
        )
        for run in open_each(run_paths(Path("runs")), print)
    ]
    assert found == [("finished", 1, 5, 1, 0)] * 4 + [("finished", 1, 5, 0, 1)] * 6
