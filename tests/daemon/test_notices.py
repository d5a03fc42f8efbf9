"""Notices to jobs' owners, against a mail server and a webhook on loopback."""

import email
import email.policy
import json
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from msgspec.structs import replace
from simulation import new_job
from stores import OTHER_UID, OWNER_UID, store_job
from support import TRIMTAB, free_port, refusal, until

from trimtab.core.records import Finding, Usage
from trimtab.core.settings import WEEKDAYS, NotifySettings
from trimtab.daemon.aggregator.live import Live, LiveJob, LiveNode
from trimtab.daemon.aggregator.notices import Notices

NASTY = "=?utf-8?q?x=0ABcc:_all@example.org?= $user\r\nBcc: all@example.org\n.\n"


class Inbox:
    def __init__(self):
        self.mails, self.posts = [], []

    async def handle_DATA(self, _server, _session, envelope):
        self.mails.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return "250 OK"


@pytest.fixture
def inbox():
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            found.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    found = Inbox()
    mail = Controller(found, "127.0.0.1", free_port(), server_hostname="localhost", ready_timeout=30)
    web = HTTPServer(("127.0.0.1", 0), Receiver)
    mail.start()
    threading.Thread(target=web.serve_forever, args=[0.01]).start()
    found.settings = NotifySettings(
        mail=f"127.0.0.1:{mail.port}", domain="example.org", webhook=f"http://127.0.0.1:{web.server_port}/"
    )
    yield found
    mail.stop()
    web.shutdown()
    web.server_close()


def cluster(*kinds, name="app"):
    """One job with each kind of finding."""
    live = Live()
    live.nodes["node1"] = LiveNode(1e12)
    for number, kind in enumerate(kinds):
        job = new_job(f"s{number}", mode="batch", uid=OWNER_UID, batch_job_id=str(number), argv=[name])
        live.jobs[job.key] = LiveJob(job)
        live.jobs[job.key].note(Finding(kind, kind, 0, 1, 1, 1, f"It is {kind}.", "mend it", []))
    return live


def test_each_trouble_is_told_once_even_across_a_restart_and_names_stay_text(inbox):
    live = cluster("hung", "memory_growth", "stacked", name=NASTY)
    for now in (0, 1):
        Notices(Path("sent.json"), live).warn(inbox.settings, now, [])
    assert [(post["kind"], post["job"], post["user"]) for post in inbox.posts] == [
        ("hung", "0", "nobody"),
        ("memory_growth", "1", "nobody"),
    ]
    (recipients, mail), _ = inbox.mails
    assert (recipients, mail["Bcc"], "It is hung." in mail.get_content()) == (
        ["nobody@example.org"],
        None,
        True,
    )
    assert ("$user" in mail["Subject"], mail["Subject"].endswith("seems to be hung")) == (True, True)


def test_idle_means_no_work_for_the_whole_time_on_nodes_that_report(inbox):
    live = cluster("none", "none")
    notices = Notices(Path("sent.json"), live)
    for minute in range(100):
        live.nodes["node1"].seen_unix = 0 if minute == 20 else 60 * minute
        live.jobs["s0"].note(Usage("", "node1", cpu_seconds=0.03 * 60 * minute))
        live.jobs["s1"].note(Usage("", "node1", cpu_seconds=0.01 * 60 * minute))
        notices.warn(inbox.settings, 60 * minute, [])
        assert [(post["kind"], post["job"]) for post in inbox.posts] == (
            [("idle", "1")] if minute >= 50 else []
        )


def test_the_rate_is_limited_and_what_failed_is_tried_again(inbox):
    notices = Notices(Path("sent.json"), cluster(*["hung"] * 8))
    notices.warn(NotifySettings(webhook=f"http://127.0.0.1:{free_port()}/"), 0, [])
    for now, total in ((1, 0), (100, 5), (1000, 5), (90000, 8)):
        notices.warn(inbox.settings, now, [])
        assert len(inbox.posts) == total


def test_a_dry_run_only_logs_the_sites_own_text(inbox, caplog):
    settings = replace(inbox.settings, dry_run=True, texts={"hung": "Hej $user\nJobb $job"})
    Notices(Path("sent.json"), cluster("hung")).warn(settings, 0, [])
    assert ('"subject":"Hej nobody","text":"Jobb 0"' in caplog.text, inbox.posts, inbox.mails) == (
        True,
        [],
        [],
    )


def test_the_service_sends_each_user_a_digest_with_the_line_to_paste(inbox, spawn, monkeypatch):
    spun = Finding(
        "f", "serial", 0, 9e4, 9e4, 1, "One thread worked.", "", [], settings={"OMP_NUM_THREADS": "2"}
    )
    store_job(1, spun, seconds=90000, used=90000, age=100000)
    store_job(2, uid=OTHER_UID)
    monkeypatch.setenv("TZ", f"NOON{time.gmtime().tm_hour - 12:+}")
    Path("settings.yaml").write_text("aggregator: {notify: {digest: Monday}}")
    assert "no way to send" in refusal("aggregator", "--config=settings.yaml")
    today = WEEKDAYS[datetime.fromtimestamp(time.time(), UTC).weekday()]
    Path("settings.yaml").write_text(
        f"aggregator: {{notify: {{digest: {today}, mail: '{inbox.settings.mail}'}}}}"
    )
    spawn([TRIMTAB, "aggregator", "--config=settings.yaml", "--metrics=off"])
    until(lambda: Path("home/notices.json").exists() and "true" in Path("home/notices.json").read_text(), 60)
    ((recipients, mail),) = inbox.mails
    assert (recipients, mail["Subject"]) == (["nobody"], "Your jobs wasted 25.0 core-hours this week")
    assert "Next time: export OMP_NUM_THREADS=2" in mail.get_content()
