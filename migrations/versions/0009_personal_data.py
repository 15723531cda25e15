"""Take personal data out of JSON: disputed records become rows, and a stored reply says whom it is about."""

import hashlib
import json

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

ROWS_AT_ONCE = 1000
RECORD = [
    (sa.Text, False, "cluster job site home state partition qos nodes"),
    (sa.Text, True, "label name"),
    (sa.BigInteger, False, "person_id project_id start end elapsed revised_at"),
    (sa.BigInteger, True, "submit node_count"),
    (sa.Double, False, "cores"),
    (sa.Double, True, "time_limit_s gpus cards memory_gb cpu_s energy_j"),
    (sa.Boolean, False, "node_wide from_steps"),
    (sa.Boolean, True, "exclusive"),
]


def upgrade() -> None:
    _unpack_disputes(op.get_bind())
    _digest_requests(op.get_bind())


def _unpack_disputes(conn: sa.Connection) -> None:
    op.execute("CREATE TABLE old_disputes AS SELECT records FROM disputes")
    op.drop_table("disputes")
    columns = [sa.Column(name, type_, nullable=nullable) for type_, nullable, names in RECORD for name in names.split()]
    disputes = op.create_table(
        "disputes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite")),
        *columns,
        sa.PrimaryKeyConstraint("id", name="disputes_key"),
    )
    for jobs in conn.scalars(sa.text("SELECT records FROM old_disputes")).partitions(ROWS_AT_ONCE):
        records = (record for job in jobs for record in json.loads(job))
        conn.execute(disputes.insert(), [{c.name: record.get(c.name) for c in columns} for record in records])
    op.drop_table("old_disputes")
    op.create_index("disputes_by_job", "disputes", ["job"])
    op.create_index("disputes_by_person_id", "disputes", ["person_id"])


def _digest_requests(conn: sa.Connection) -> None:
    op.execute("ALTER TABLE replies RENAME COLUMN request TO digest")
    op.add_column("replies", sa.Column("person_id", sa.BigInteger()))
    change = sa.text(
        "UPDATE replies SET digest = :digest, reply = :reply, person_id = :person_id "
        "WHERE token_id = :token_id AND key = :key"
    )
    people = _people_by_cluster_and_login(conn)
    stored = sa.text("SELECT r.*, t.cluster FROM replies r JOIN tokens t ON t.id = r.token_id")
    for row in conn.execute(stored).all():
        request, reply, person_id = json.loads(row.digest), json.loads(row.reply), None
        if "admitted" in reply:
            person_id = people.get((request["cluster"] or row.cluster, request["user"]))
        elif "role" in request:  # a new token, whose secret was never stored
            reply["token"] = None
        given = json.dumps({name: value for name, value in request.items() if value not in (None, "")}, sort_keys=True)
        new = {"digest": hashlib.sha256(given.encode()).hexdigest(), "reply": json.dumps(reply)}
        conn.execute(change, new | {"person_id": person_id, "token_id": row.token_id, "key": row.key})


def _people_by_cluster_and_login(conn: sa.Connection) -> dict[tuple[str | None, str], int]:
    """A request names no cluster if there is only one. A leaver's login counts unless someone else has it now."""
    machines = map(json.loads, conn.scalars(sa.text("SELECT spec FROM definitions WHERE kind = 'machine'")).all())
    sites = {(machine["cluster"], machine["site"]) for machine in machines}
    return {
        (named, alias.name): alias.party_id
        for table in ("former_aliases", "aliases")
        for alias in conn.execute(sa.text(f"SELECT site, name, party_id FROM {table} WHERE kind = 'user'"))
        for cluster, site in sites
        if site == alias.site
        for named in (cluster, None)
    }
