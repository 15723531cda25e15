"""What each release stored opens whole in this one."""

import gzip
import json
from pathlib import Path

import pytest
from alembic import command, config
from sqlalchemy import MetaData, create_engine

RELEASES = Path(__file__).with_name("releases")


def within(old, new):
    """Later releases may add fields."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def put_back(books, revision, path):
    """The release's rows, in the tables that its migrations build on this kind of database."""
    stored, old, ours = create_engine(f"sqlite:///{path}"), MetaData(), MetaData()
    with books.db.engine.begin() as conn, stored.connect() as source:
        conn.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        settings = config.Config(attributes={"connection": conn})
        settings.set_main_option("script_location", "joulebook:migrations")
        command.upgrade(settings, revision)
        old.reflect(source)
        ours.reflect(conn)
        for table in old.sorted_tables:
            if table.name != "alembic_version" and (rows := source.execute(table.select()).mappings().all()):
                conn.execute(ours.tables[table.name].insert(), rows)
                if "id" in table.c:
                    sequence = f"pg_get_serial_sequence('{table.name}', 'id')"
                    conn.exec_driver_sql(f"SELECT setval({sequence}, {len(rows) + 100})")


@pytest.mark.parametrize("revision", sorted(path.stem for path in RELEASES.glob("*.json")))
def test_a_released_database_reads_as_it_did(books, revision):
    then = json.loads((RELEASES / f"{revision}.json").read_text())
    path = Path(books.db.url.database if books.db.sqlite else books.directory / "old.db")
    path.write_bytes(gzip.decompress((RELEASES / f"{revision}.db.gz").read_bytes()))
    if not books.db.sqlite:
        put_back(books, revision, path)
    books.db.migrate()

    assert len(books.runs()) == 4  # and they verify
    for view, old in then["views"].items():
        assert within(old, books.json(*view.split())), view
    assert len(books.json("jobs", "--project", "physics", token=then["token"])) == 3
    books.ok("adjust", 1, "--waive", "--reason", "the new release can write to it")
    assert books.runs()["1"]["charge"] == 0
