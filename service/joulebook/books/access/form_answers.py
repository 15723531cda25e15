"""Forms that act once, however often a browser sends them.

A form is known by what was typed into it. A random key in the page would not do: when someone goes Back, the browser
fetches the page afresh, with a new key, and fills in what they had typed.
"""

import base64
import hmac
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cryptography.fernet import Fernet
from sqlalchemy import Connection, Row, select

from joulebook.books.access.tables import form_answers
from joulebook.db.database import Database
from joulebook.support import clock

WAIT_S, POLL_S = 60, 0.05
a = form_answers.c


@dataclass(frozen=True)
class SentForm:
    """A form as it arrived. Answers are numbered in the order in which they were given."""

    secret: str  # the session's
    content: str  # its address and its fields
    page: str  # the page that shows what it changes
    adds: bool  # whether it would add something again, as a grant does, or only set it again, as a waiver does
    answer_shown: int  # the answer that stood above the form, or 0
    latest_answer: int  # the latest answer that the browser had when it fetched the form


def once(db: Database, form: SentForm, act: Callable[[], str], lifetime_ms: int) -> tuple[int, bool]:
    """Call `act` and keep its answer, unless the form is a repeat. Return the answer's id, and whether it was one.

    A repeat waits for the first to finish. If that is refused, nothing is kept and the repeat is tried in its place.
    """
    deadline = time.monotonic() + WAIT_S
    while True:
        with db.write() as conn:
            if (first := _repeated(conn, form)) is None:
                answer_id = _reserve(conn, form, lifetime_ms)
                break
        if first.answer is not None or not _wait_for(db, first.id, deadline):
            return first.id, True
    try:
        answer = _cipher(form.secret).encrypt(act().encode()).decode()
    except Exception:
        with db.append() as conn:
            conn.execute(form_answers.delete().filter_by(id=answer_id))
        raise
    with db.append() as conn:
        conn.execute(form_answers.update().filter_by(id=answer_id).values(answer=answer))
    return answer_id, False


def keep(db: Database, secret: str, text: str, lifetime_ms: int) -> int:
    """Keep a text that was sent with a form, for a later page of the same session to `read`. Return its id."""
    form = SentForm(secret, content=text, page="", adds=True, answer_shown=0, latest_answer=0)
    return once(db, form, lambda: text, lifetime_ms)[0]


def read(db: Database, secret: str, answer_id: int) -> str | None:
    """One of a session's answers, or None if its form has not been answered."""
    with db.read() as conn:
        answer = conn.scalar(select(a.answer).filter_by(id=answer_id, session=_digest(secret, "session")))
    return _cipher(secret).decrypt(answer).decode() if answer else None


def _repeated(conn: Connection, form: SentForm) -> Row[*tuple[Any, ...]] | None:
    """The earlier sending that this one repeats, if there is one."""
    ours = select(a.id, a.answer).filter_by(session=_digest(form.secret, "session"))
    first = conn.execute(ours.filter_by(form=_digest(form.secret, form.content)).order_by(a.id.desc())).first()
    if first is None or form.answer_shown >= first.id:  # whoever fills it in again below the answer means it
        return None
    # Someone who waives a charge, restores it and then waives it again also means it.
    since = ours.filter_by(page=_digest(form.secret, form.page)).where(a.id > first.id, a.id <= form.latest_answer)
    return first if form.adds or not conn.execute(since).first() else None


def _reserve(conn: Connection, form: SentForm, lifetime_ms: int) -> int:
    now, texts = clock.now(), {"session": "session", "form": form.content, "page": form.page}
    conn.execute(form_answers.delete().where(a.expires_at <= now))
    digests = {column: _digest(form.secret, text) for column, text in texts.items()}
    added = form_answers.insert().values(**digests, expires_at=now + lifetime_ms)
    return int(conn.execute(added.returning(a.id)).scalar_one())


def _wait_for(db: Database, answer_id: int, deadline: float) -> bool:
    """Wait while another thread or process carries a form out. Return whether it finished in time."""
    while time.monotonic() < deadline:
        time.sleep(POLL_S)
        with db.read() as conn:
            if conn.scalar(select(a.id).filter_by(id=answer_id, answer=None)) is None:
                return True
    return False


def _digest(secret: str, text: str) -> str:
    return hmac.new(secret.encode(), f"form {text}".encode(), "sha256").hexdigest()


def _cipher(secret: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hmac.digest(secret.encode(), b"answers", "sha256")))
