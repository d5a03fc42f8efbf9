"""The shipped scrape config, alerts and dashboard, with a real Prometheus."""

import json
import re
import subprocess
import time
from pathlib import Path

from hosts import OWNER
from support import CPUS, EXAMPLES, TRIMTAB, need, until

SHIPPED = EXAMPLES / "prometheus"


def test_each_alert_fires_when_it_should():
    need("promtool")
    tests = Path(__file__).with_name("alerts.test.yml")
    done = subprocess.run(["promtool", "test", "rules", tests], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"alert: (\w+)", (SHIPPED / "alerts.yml").read_text())) <= set(
        tests.read_text().split()
    )


def test_every_query_of_the_dashboard_gives_data(new_host):
    need("prometheus", "promtool")
    host = new_host("head")
    host.serve("aggregator")
    host.serve("agent")
    config = (SHIPPED / "prometheus.yml").read_text().replace("15s", "1s")
    (host.folder / "prometheus.yml").write_text(config.replace("alerts.yml", str(SHIPPED / "alerts.yml")))
    host.start(
        "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", stderr=subprocess.DEVNULL
    )
    host.run(TRIMTAB, "run", "sleep", 0.3, user=OWNER)
    command, pids = host.spinners("bad", CPUS[0])
    host.start(TRIMTAB, "run", *command.split(), user=OWNER)
    time.sleep(7)

    def answer(query):
        query = re.sub(r"\$(node|jobid)", ".*", query).replace("$__rate_interval", "1m")
        done = host.run(
            "promtool", "query", "instant", "-o", "json", "http://127.0.0.1:9090", query, status=None
        )
        return json.loads(done.stdout or "[]")

    dashboard = json.loads((SHIPPED / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    for variable in dashboard["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        queries.append(f'{metric}{{{label}!=""}}')
    # Only a scheduler's job has an allocation, and a node needs peers; other tests look for those series.
    queries += set(re.findall(r"trimtab_\w+", (SHIPPED / "alerts.yml").read_text())) - {
        "trimtab_job_allocated_cpus",
        "trimtab_node_slow",
    }
    assert (len(queries) > 20, pids.exists()) == (True, True)
    for query in queries:
        print(query)
        until(lambda query=query: answer(query))
