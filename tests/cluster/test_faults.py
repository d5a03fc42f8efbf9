"""Three agents and an aggregator, each on a host of its own, through one fault after another."""

import subprocess
import time

import numpy as np
import pytest
from hosts import OTHER, OWNER, SERVICE, masks
from support import CPUS, TRIMTAB, build, need, until

from trimtab.core.records import Gap, Volume
from trimtab.daemon.agent.batcher import MAX_FRAME_SECONDS
from trimtab.sensors.catalogue import SENSORS
from trimtab.store.folder import find_run

IDLE = ["sh", "-c", "until [ -e ../end ]; do sleep 0.5; done"]


class Cluster:
    def __init__(self, new_host, site, names):
        self.head, self.keys = new_host("head"), site / "keys"
        self.nodes = [new_host(name) for name in names]
        self.addresses = [self.head.wire(node, i) for i, node in enumerate(self.nodes)]
        for name in names:
            self.head.run(
                TRIMTAB, "keys", "make", "--keys", self.keys, name, *["--login"] * ("login" in name)
            )

    def aggregator(self, port=9776, **options):
        listen = ["--listen", f"tcp://*:{port}", "--keys", self.keys]
        return self.head.serve("aggregator", *listen, "--metrics", "off", **options)

    def agent(self, i, *more, **options):
        node, endpoint = self.nodes[i], f"tcp://{self.addresses[i]}:9776"
        key = self.keys / f"{node.name}.secret"
        return node.serve("agent", "--connect", endpoint, "--key", key, *more, **options)

    def run(self, key):
        """From a copy, since the store may be on a disk that only the head sees."""
        self.head.run("cp", "-r", self.head.state / "runs", ".")
        return find_run(self.head.folder / "runs", key)


def small_disk(host):
    host.run("sh", "-ec", f"mkdir {host.state}; mount -t tmpfs -o size=8m none {host.state}")


def fill(host):
    host.run("dd", "if=/dev/zero", f"of={host.state}/ballast", "bs=4k", status=1)


def sound(run):
    """Every value that the agent says it sent is there once, in order. Gives the job's sample times."""
    ticks = list(run.ticks(SENSORS))
    stored = sum(np.isfinite(tick.block.values[tick.at]).sum() for tick in ticks)
    assert stored == sum(volume.values for volume in run.records(Volume))
    times = [tick.time for tick in run.ticks(["job"])]
    assert min(np.diff(times)) > 0
    return times


def test_nothing_is_lost_or_doubled_and_control_goes_on(new_host, site):
    need("nft")
    (clock := site / "clock").write_text("0")
    library = build("stepped_clock.c", "-shared", "-fPIC", name=site / "stepped_clock.so")
    stepping = [f"LD_PRELOAD={library}", f"CLOCK_STEP={clock}"]
    cluster = Cluster(new_host, site, ["node1", "node2", "node3"])
    head, (one, two, three) = cluster.head, cluster.nodes
    small_disk(head)
    small_disk(three)
    aggregator = cluster.aggregator(variables=stepping)
    agents = [cluster.agent(0), cluster.agent(1, variables=stepping), cluster.agent(2)]
    jobs = [node.start(TRIMTAB, "run", *IDLE, user=OWNER, stderr=subprocess.PIPE) for node in (two, three)]
    until(lambda: len(head.json("jobs")) == 2)
    keys = [job["id"] for job in head.json("jobs")]

    one.cut()
    command, pids = one.spinners("bad", CPUS[0])
    cut_off = one.start(TRIMTAB, "run", *command.split(), user=OWNER, stderr=subprocess.PIPE)
    until(lambda: pids.exists() and masks(pids) == [{CPUS[0]}, {CPUS[1]}])
    aggregator.suspend()
    (lonely,) = one.json("jobs", user=OWNER)
    one.run(TRIMTAB, "set", "last", f"pin={CPUS[1]}", user=OWNER)
    assert masks(pids) == [{CPUS[1]}] * 2
    aggregator.resume()
    clock.write_text("-3600")
    time.sleep(1.5)
    agents[0].kill()
    agents[0].wait()
    agents[0] = cluster.agent(0)
    until(lambda: masks(pids) == [{CPUS[0]}] * 2)
    (one.folder / "stop").touch()
    assert cut_off.wait(20) == 0

    fill(head)
    fill(three)
    time.sleep(2)
    aggregator.kill()
    aggregator.wait()
    aggregator = cluster.aggregator(variables=stepping)
    agents[1].suspend()
    time.sleep(1)
    agents[1].resume()
    clock.write_text("7200")
    time.sleep(1)
    for host in (head, three):
        host.run("rm", host.state / "ballast")
    one.heal()
    (site / "end").touch()
    for job in jobs:
        assert "not stored" not in job.communicate(timeout=30)[1]
    until(lambda: {run["id"] for run in head.json("runs") if run["state"] == "finished"} == set(keys), 60)
    until(lambda: head.audit(event="command", node="node1"), 40)
    # The audit log is written as a batch arrives, and the run when that is committed.
    until(lambda: lonely["id"] in {run["id"] for run in head.json("runs")})

    for key in keys:
        with cluster.run(key) as run:
            times = sound(run)
            assert (times[0] < 2, run.ending.wall_seconds - times[-1] < 2) == (True, True)
            assert (max(np.diff(times)) < 3, run.records(Gap)) == (True, [])
    with cluster.run(lonely["id"]) as run:
        assert len(sound(run)) > 5
    assert not [path for node in cluster.nodes for path in node.runtime.glob("*.leases")]
    assert all(agent.poll() is None for agent in (*agents, aggregator))


@pytest.mark.sharing
def test_past_the_spools_bound_the_gap_is_recorded(new_host, site):
    cluster = Cluster(new_host, site, ["node1"])
    (node,), settings = cluster.nodes, site / "small.yaml"
    settings.write_text(f"agent: {{spool_mib: 0.1}}\nadmins: [{OWNER}]")  # who may record so often
    cluster.agent(0, "--config", settings)
    as_rank = ["env", "PMI_RANK=0", *IDLE]  # whose frames come often
    job = node.start(TRIMTAB, "run", "--tolerance", 0, "--interval", 0.02, *as_rank, user=OWNER)
    until(lambda: sum(path.stat().st_blocks for path in node.state.glob("spool/*/*/[!.]*")) * 512 > 84000, 40)
    time.sleep(MAX_FRAME_SECONDS + 2)  # samples are dropped only when their frame is due
    cluster.aggregator()
    until(lambda: cluster.head.json("jobs"))
    time.sleep(2.5)
    (site / "end").touch()
    job.wait(20)
    # So small a spool may fill again between two acknowledgements.
    gap, *_ = gaps = cluster.head.json("report", "last")["gaps"]
    with cluster.run("last") as run:
        times = sound(run)
    assert gap["samples"] > 50
    assert times[0] < gap["start"] < gap["end"] < times[-1]
    assert not [t for t in times for gap in gaps if gap["start"] + 0.05 < t < gap["end"] - 0.05]


@pytest.mark.sharing
def test_a_login_node_lists_across_partitions_and_users_steer_only_their_own(new_host, site):
    cluster = Cluster(new_host, site, ["node1", "node2", "login1"])
    (one, two, login), (_, second, to_head) = cluster.nodes, cluster.addresses
    cluster.aggregator()
    cluster.agent(0)
    # A second partition's aggregator, with the same keys.
    cluster.head.run("mkdir", "other", user=SERVICE)
    elsewhere = [f"TRIMTAB_HOME={cluster.head.folder}/other", f"TRIMTAB_SERVICE={cluster.head.folder}/other"]
    listen = ["--listen", "tcp://*:9777", "--keys", cluster.keys, "--metrics", "off"]
    cluster.head.start("env", *elsewhere, TRIMTAB, "aggregator", "--system", *listen, user=SERVICE)
    two.serve("agent", "--connect", f"tcp://{second}:9777", "--key", cluster.keys / "node2.secret")
    (settings := site / "login.yaml").write_text(f"agent:\n  others: tcp://{to_head}:9777")
    cluster.agent(2, "--config", settings)
    command, pids = one.spinners("bad", CPUS[0])
    job = one.start(TRIMTAB, "run", "--observe", *command.split(), user=OWNER)
    two.start(TRIMTAB, "run", *IDLE, user=OTHER)

    both = until(lambda: len(found := login.json("jobs")) == 2 and found)
    assert {(job["user"], job["host"]) for job in both} == {(OWNER, "node1"), (OTHER, "node2")}
    (own,) = login.json("jobs", user=OWNER)
    assert "no job matches" in login.refusal("set", own["id"], "pin=spread", user=OTHER)
    login.run(TRIMTAB, "set", own["id"], f"pin={CPUS[1]}", user=OWNER)
    assert masks(pids) == [{CPUS[1]}] * 2
    assert "only an admin" in login.refusal("set", own["id"], "disks=off", user=OWNER)
    (one.folder / "stop").touch()
    job.wait(20)
    assert len(login.json("report", own["id"], user=OWNER)["actions"]) == 1
    assert login.run(TRIMTAB, "export", "last", user=OWNER).stdout.count("\n") > 10
    assert "no run matches" in login.refusal("report", own["id"], user=OTHER)
    assert cluster.head.audit(event="command", who=f"user {OWNER} on login1")
    checks = {check["name"]: check["ok"] for check in login.json("doctor", user=OWNER)}
    assert (checks["agent"], checks["aggregator"], checks["contention"]) == (True, True, True)
