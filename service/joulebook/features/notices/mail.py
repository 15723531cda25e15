"""Messages as plain-text mail, over one SMTP connection for as long as it lasts."""

import re
import smtplib
import ssl
from contextlib import suppress
from email.charset import QP, Charset
from email.header import Header
from email.mime.text import MIMEText
from email.policy import compat32
from email.utils import format_datetime, formataddr, parseaddr
from typing import Any

from joulebook.features.notices.message import Message, NotDelivered
from joulebook.features.notices.settings import MessageSettings
from joulebook.support import clock

SILENCE_S = 60
# RFC 5321, section 4.5.3.2.6. By then the server has the message, so giving up early would send it twice.
ACCEPTANCE_S = 600
UTF8 = Charset("utf-8")
UTF8.body_encoding = QP
# The newer policies would decode an =?encoded?= word in a job's id, and would encode a long link to fold it.
POLICY = compat32.clone(linesep="\r\n", max_line_length=0, mangle_from_=False)


def as_mail(message: Message, sender: str) -> bytes:
    (subject, text), (name, address) = message.words, parseaddr(sender)
    if message.kind != "test":
        how = message.unsubscribe_url or f"joulebook messages off {message.kind}"
        text += f"\n-- \nTo stop messages of this kind: {how}\n"
    mail = MIMEText(text, "plain", UTF8)  # type: ignore[arg-type]
    plain = subject.isascii() and "=?" not in subject
    headers = {
        "From": formataddr((name, address)),
        "To": message.address,
        "Subject": subject if plain else Header(subject, "utf-8", header_name="Subject").encode(),
        "Date": format_datetime(clock.moment(message.created_at)),
        "Message-ID": f"<{message.uid}@{address.partition('@')[2]}>",
        "Auto-Submitted": "auto-generated",  # RFC 3834: no out-of-office replies
    }
    if message.unsubscribe_url:  # RFC 8058
        headers["List-Unsubscribe"] = f"<{message.unsubscribe_url}>"
        headers["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
    for header, value in headers.items():
        mail[header] = str(value)
    return mail.as_bytes(policy=POLICY)


class _Smtp(smtplib.SMTP):
    def data(self, msg: Any) -> tuple[int, bytes]:
        assert self.sock
        self.sock.settimeout(ACCEPTANCE_S)
        try:
            return super().data(msg)
        finally:
            if self.sock:
                self.sock.settimeout(SILENCE_S)


class _SmtpOverTls(_Smtp, smtplib.SMTP_SSL):
    pass


class Mailer:
    def __init__(self, settings: MessageSettings) -> None:
        self._settings = settings
        self._smtp: smtplib.SMTP | None = None

    def send(self, message: Message) -> None:
        s = self._settings
        try:
            smtp = self._smtp or self._connect()
            smtp.sendmail(parseaddr(s.mail_from)[1], [str(message.address)], as_mail(message, s.mail_from))
        except smtplib.SMTPRecipientsRefused as error:
            raise _refusal("the address", *error.recipients[str(message.address)]) from None
        except smtplib.SMTPDataError as error:
            raise _refusal("the message", error.smtp_code, error.smtp_error) from None
        except OSError as error:  # smtplib's and ssl's other errors are OSErrors too
            self.close()
            raise NotDelivered(f"cannot send through {s.smtp_host} port {s.port}: {error}"[:500], "channel") from None

    def _connect(self) -> smtplib.SMTP:
        s = self._settings
        where = str(s.smtp_host), s.port
        if s.security == "tls":
            self._smtp = _SmtpOverTls(*where, timeout=SILENCE_S, context=self._verifying())
        else:
            self._smtp = _Smtp(*where, timeout=SILENCE_S)
        if s.security == "starttls":  # it raises if the server does not offer it
            self._smtp.starttls(context=self._verifying())
        if s.smtp_user:
            self._smtp.login(s.smtp_user, s.smtp_password)
        return self._smtp

    def _verifying(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self._settings.smtp_ca)

    def close(self) -> None:
        if smtp := self._smtp:
            self._smtp = None
            with suppress(OSError):
                smtp.quit()
            smtp.close()


def _refusal(what: str, code: int, reply: bytes | str) -> NotDelivered:
    """Keep only the codes of a refusal, because the server's text often names the person."""
    detail = re.match(r"\d\.\d{1,3}\.\d{1,3}", reply if isinstance(reply, str) else reply.decode("latin-1"))
    reason = f"the mail server refused {what}: {code} {detail[0] if detail else ''}".strip()
    return NotDelivered(reason, "for good" if code >= 500 else "channel" if code == 421 else "attempt")
