"""Sends a notice by mail, to a webhook, or in a dry run to the log."""

import logging

import msgspec

from ...core.settings import NoticeKind, NotifySettings

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10


class Notice(msgspec.Struct):
    """One message for one user. A webhook gets it as JSON."""

    kind: NoticeKind
    user: str
    job: str | None
    subject: str
    text: str


def deliver(settings: NotifySettings, notice: Notice) -> bool:
    """False if it got through by no way, and should be tried again."""
    if settings.dry_run:
        log.warning("dry run, so not sent: %s", msgspec.json.encode(notice).decode())
        return True
    delivered = False
    for way, send in (("mail", _mail), ("webhook", _post)):
        if getattr(settings, way):
            try:
                send(settings, notice)
                delivered = True
            except Exception as error:  # smtplib, http.client and ssl each have their own
                log.error("cannot tell %s by %s: %s", notice.user, way, error)
    return delivered


def _mail(settings: NotifySettings, notice: Notice) -> None:
    import smtplib
    from email.message import EmailMessage
    from email.utils import formatdate

    message = EmailMessage()
    message["From"] = settings.sender
    message["To"] = f"{notice.user}@{settings.domain}" if settings.domain else notice.user
    # The library would decode an encoded word in a job's name, with any line break that it holds.
    message["Subject"] = notice.subject.replace("=?", "= ?")
    message["Date"] = formatdate(localtime=True)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(notice.text, cte="quoted-printable")
    try:
        with smtplib.SMTP(settings.mail or "", local_hostname="localhost", timeout=TIMEOUT_SECONDS) as server:
            server.send_message(message)
    except smtplib.SMTPRecipientsRefused as error:  # another try would only hold up the others' mail
        log.error("the mail server refuses %s: %s", message["To"], error)


def _post(settings: NotifySettings, notice: Notice) -> None:
    import urllib.request

    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(settings.webhook or "", msgspec.json.encode(notice), headers)
    urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS).close()
