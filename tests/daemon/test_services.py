import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from support import TRIMTAB, build, need, refusal, trimtab, trimtab_json, until

from trimtab.core import paths
from trimtab.daemon.transport import unix
from trimtab.rules.shipped import SHIPPED


class Services:
    def __init__(self, spawn):
        self._spawn = spawn

    def start_aggregator(self):
        self.aggregator = self._spawn([TRIMTAB, "aggregator", "--metrics", ":0"], stderr=subprocess.PIPE)
        self.url = re.search(r"http://127\.0\.0\.1:\d+/metrics", self.aggregator.stderr.readline())[0]

    def start_agent(self, *options):
        self.agent = self._spawn([TRIMTAB, "agent", *options], stderr=subprocess.PIPE)
        until(lambda: unix.answers(paths.runtime_folder() / paths.AGENT_DOOR))

    def scrape(self):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url) as reply:
            return reply.read().decode()


@pytest.fixture
def services(spawn):
    started = Services(spawn)
    started.start_aggregator()
    started.start_agent()
    return started


def test_run_hands_its_job_to_the_services_and_prometheus_sees_it(services, stacked):
    need("promtool")
    stacked.run().wait_for_repair()
    until(
        lambda: 'kind="stacked"' in services.scrape() and "trimtab_job_cpu_seconds_total" in services.scrape()
    )
    text = services.scrape()
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert not re.search(r'[{,](job|instance|pid)="', text)
    assert re.search(r'trimtab_job_actions_total\{actuator="pin".*\} 1', text)
    assert "trimtab-agent" not in [child.name() for child in stacked.process.children(recursive=True)]
    assert "Moved" in stacked.stop()
    assert trimtab_json("report", "last")["exit_code"] == 0
    assert "jobid" not in services.scrape()
    assert "trimtab_node_last_seen_timestamp_seconds" in services.scrape()


def test_the_services_take_the_probes_pages(services):
    trimtab("run", build("constructs.c", "-fopenmp"))
    assert sum(region["count"] for region in trimtab_json("report", "last")["regions"]) == 340


def test_control_goes_on_and_nothing_is_lost_while_the_aggregator_is_down(services, stacked):
    services.aggregator.kill()
    stacked.run().wait_for_repair()
    services.start_aggregator()
    until(lambda: trimtab_json("jobs"))
    stacked.stop()
    assert len(trimtab_json("report", "last")["actions"]) == 1
    assert float(trimtab("export", "last", "--scope", "job").stdout.splitlines()[1].split(",")[0]) < 1


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_a_stopped_or_killed_agent_leaves_no_change(services, stacked, how):
    stacked.run().wait_for_repair()
    getattr(services.agent, how)()
    until(lambda: stacked.masks == stacked.home)
    stacked.stop()
    assert trimtab_json("report", "last")["exit_code"] == 0


def test_a_new_agent_undoes_what_a_dead_one_left(services, stacked):
    stacked.run().wait_for_repair()
    # Any of them that outlived another would undo the change, run's monitor too.
    monitors = [child for child in stacked.process.children() if child.pid not in stacked.pids]
    doomed = [services.agent, stacked.process, *monitors]
    for process in doomed:
        process.suspend()
    until(lambda: all(process.status() == "stopped" for process in doomed))
    for process in reversed(doomed):
        process.kill()
    services.agent.wait()
    assert stacked.masks != stacked.home
    services.start_agent()
    until(lambda: stacked.masks == stacked.home)


def test_the_agent_loads_no_heavy_library():
    code = "import sys, trimtab.daemon.agent.loop; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "numpy" in loaded
    assert not {"scipy", "sklearn", "skfuzzy", "hmmlearn", "pandas", "yaml", "lark"} & set(loaded)


def test_a_second_service_is_refused(services):
    assert "already running" in refusal("agent")
    assert "already listens" in refusal("aggregator", "--metrics", "off")


def test_settings_reach_the_sensors(spawn):
    Path("trimtab.yaml").write_text("agent:\n  Interval: 0.1\n  sensors:\n    memory: {enabled: false}\n")
    started = Services(spawn)
    started.start_aggregator()
    started.start_agent("--config", "trimtab.yaml")
    until(lambda: "trimtab_node_load1" in started.scrape())
    assert "trimtab_node_memory_free" not in started.scrape()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agent: {interval: 0}", "agent.interval"),
        ("agent: {intervall: 1}", "intervall"),
        ("agent: {sensors: {disk: {window: 2}}}", "did you mean 'disks'"),
        ("agent: {connect: 'tcp://127.0.0.1:1'}", "trimtab keys make"),
    ],
)
def test_bad_settings(text, message):
    Path("trimtab.yaml").write_text(text)
    assert message in refusal("agent", "--config", "trimtab.yaml")


def test_listening_never_removes_a_file(tmp_path):
    Path("mine").write_text("data")
    assert "not a socket" in refusal("aggregator", "--listen", "ipc://mine", "--metrics", "off")
    assert Path("mine").read_text() == "data"


def test_rules_are_reloaded_and_a_bad_file_changes_nothing(spawn, stacked):
    rules, started = Path("rules.yaml"), Services(spawn)
    rules.write_text(SHIPPED.read_text().replace("    actuator: pin\n", ""))
    started.start_aggregator()
    started.start_agent("--rules", rules)
    started.agent.stderr.readline()
    stacked.run("--tolerance", 0)
    until(lambda: 'kind="stacked"' in started.scrape())
    rules.write_text("rules: [")
    assert "old rules and settings stay in force" in started.agent.stderr.readline()
    for service in (started.agent, started.aggregator):
        service.send_signal(signal.SIGHUP)
    assert "rules.yaml, line" in started.agent.stderr.readline()
    assert stacked.masks == stacked.home
    rules.write_text(SHIPPED.read_text())
    stacked.wait_for_repair().stop()
    replayed = trimtab_json("rules", "replay", "last")
    assert (replayed["same"], len(replayed["decisions"]) >= 2) == (True, True)


def test_reduction_is_set_and_served(spawn):
    Path("trimtab.yaml").write_text("agent: {tolerance: {cpu: 20%}}")
    started = Services(spawn)
    started.start_aggregator()
    started.start_agent("--config", "trimtab.yaml")
    spawn([TRIMTAB, "run", "sleep", 99])
    until(lambda: re.search(r'trimtab_job_class_tasks\{class="0".*scope="process"\} 1', started.scrape()))
    assert re.search(r'value_bound\{.*metric="cpu".*\} 0\.199', started.scrape())
    trimtab("set", "last", "tolerance.wait=0.5")
    until(lambda: re.search(r'value_bound\{.*metric="wait".*\} 0\.49', started.scrape()))
