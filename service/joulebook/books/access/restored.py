"""Who has access after a restore. A backup cannot know what was revoked after it was made."""

from collections import Counter

from sqlalchemy import Connection, select

from joulebook.books.access import audit
from joulebook.books.access.caller import operator
from joulebook.books.access.tables import sessions, tokens
from joulebook.support import clock


def review_access(conn: Connection, revoke_tokens: bool) -> list[str]:
    """End every session and sign-in link, and revoke every token if asked. Return notes for the admin."""
    notes = []
    if conn.execute(sessions.delete()).rowcount:
        notes.append("sessions and sign-in links were not restored, so everyone must sign in again")
    working = tokens.c.revoked_at.is_(None)
    roles = Counter(conn.scalars(select(tokens.c.role).where(working)))
    counts = ", ".join(f"{count:,} {role}" for role, count in sorted(roles.items()))
    if roles and revoke_tokens:
        conn.execute(tokens.update().where(working).values(revoked_at=clock.now()))
        audit.record(conn, operator(), "token revoke", f"every token: {counts}", "restored from a backup")
        notes.append(f"every token was revoked ({counts}); make new ones with: joulebook token create")
    elif roles:
        notes.append(
            f"the backup's tokens work again ({counts}), even any that were revoked after it was made; "
            "check them with `joulebook token list`, or restore with --revoke-tokens"
        )
    return [*notes, "anyone who was retired or forgotten after the backup was made is back, so repeat that"]
