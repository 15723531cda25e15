"""A site whose messages go to a real SMTP server on loopback, and whose clock the test moves."""

import socket
from contextlib import ExitStack
from email import message_from_bytes, policy
from unittest import mock

import pytest
from aiosmtpd.controller import Controller

from joulebook.support import clock
from tests.harness import KWH, T0, record

H, DAY = 3600, 86400
NOW = 14 * DAY  # 15 January 2026


def job(number, end=NOW, kwh=1, **fields):
    return record(number, end - H, end, **{"energy_j": kwh * KWH, "state": "COMPLETED"} | fields)


class Mailbox:
    def __init__(self):
        self.mails, self.refusals, self.on_mail = [], {}, lambda: None

    async def handle_RCPT(self, server, session, envelope, address, options):
        if refusal := self.refusals.get(address):
            return refusal
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.on_mail()
        mail = message_from_bytes(envelope.content, policy=policy.default)
        mail.to, mail.raw, mail.encrypted = envelope.rcpt_tos, envelope.content, session.ssl is not None
        mail.text = mail.get_content().replace("\r\n", "\n")
        self.mails.append(mail)
        return "250 OK"

    def take(self):
        taken, self.mails = self.mails, []
        return taken


@pytest.fixture
def smtp_server():
    def start(**options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        server = Controller(Mailbox(), hostname="127.0.0.1", port=port, server_hostname="test", **options)
        server.start()
        running.callback(server.stop)
        server.handler.env = {
            "JOULEBOOK_SMTP_HOST": "127.0.0.1",
            "JOULEBOOK_SMTP_PORT": str(port),
            "JOULEBOOK_MAIL_FROM": "Joulebook <hpc@example.org>",
            "JOULEBOOK_MAIL_DOMAIN": "example.org",
        }
        return server.handler

    with ExitStack() as running:
        yield start


class Post:
    def __init__(self, books, box, now):
        self.books, self.box, self._now = books, box, now
        self.at(NOW)

    def at(self, seconds):
        self._now.return_value = round((T0 + seconds) * 1000)

    def round(self, at=None):
        """The mails of one round, by a command that starts afresh."""
        if at is not None:
            self.at(at)
        self.books.ok("messages", "send")
        return self.box.take()

    def subjects(self, at=None):
        return [mail["Subject"] for mail in self.round(at)]

    def log(self, *fields):
        return [tuple(row[field] for field in fields) for row in reversed(self.books.json("messages", "log"))]


@pytest.fixture
def unswitched(books, smtp_server):
    """Set up, but with no round yet."""
    with mock.patch.object(clock, "now") as now:
        post = Post(books, smtp_server(), now)
        books.env |= post.box.env
        books.apply(tariffs=[{"method": "energy"}])
        yield post


@pytest.fixture
def post(unswitched):
    assert not unswitched.round()
    return unswitched
