"""Backups, and with them the move from one kind of database to the other."""

import gzip
import json

import pytest

import joulebook.db.backup  # noqa: F401 - now, before the harness stands in for Database
from tests.db.releases.write import VIEWS, H, fill
from tests.db.test_releases import RELEASES, within
from tests.harness import KWH, Books, batch, meter, record


@pytest.fixture
def on_sqlite(tmp_path):
    books = Books(f"sqlite:///{tmp_path / 'new' / 'other.db'}", tmp_path)
    yield books
    books.close()


@pytest.mark.parametrize("outward", [True, False])
def test_a_backup_restores_whole_and_takes_new_entries(books, on_sqlite, tmp_path, outward):
    old, new = (books, on_sqlite) if outward else (on_sqlite, books)
    fill(old)
    token = old.token("user", "ada")
    old.ok("backup", tmp_path / "books.bak")
    assert (tmp_path / "books.bak").stat().st_mode & 0o777 == 0o600
    new.ok("restore", tmp_path / "books.bak")
    for view in [*VIEWS, ["audit"], ["explain", 3]]:
        assert new.json(*view) == old.json(*view)
    assert len(new.json("jobs", token=token)) == 3
    new.ok("grant", "chemistry", 1, "kWh")
    new.import_jobs(record(9, 0, H, nodes="n9", user="cy", energy_j=KWH))
    assert new.runs()["9"]["charge"] == 1


def test_a_backup_restores_while_a_job_waits_for_its_record(books, on_sqlite, tmp_path):
    books.apply(tariffs=[{"method": "energy"}])
    books.send(batch([0, H], meter("node", [0, KWH]), jobs=[{"id": "77", "cpus": 64}]))
    books.ok("settle")
    books.ok("backup", tmp_path / "books.bak")
    on_sqlite.ok("restore", tmp_path / "books.bak")
    on_sqlite.import_jobs(record(77, 0, H, cores=64))
    assert on_sqlite.runs()["77"]["charge"] == 1


def test_an_earlier_releases_backup_is_migrated(books):
    books.ok("restore", books.file(gzip.decompress((RELEASES / "0001.db.gz").read_bytes())))
    assert within(json.loads((RELEASES / "0001.json").read_text())["views"]["jobs"], books.json("jobs"))


def test_nothing_is_overwritten_and_no_damaged_file_is_loaded(books, on_sqlite, tmp_path):
    fill(books)
    books.ok("backup", path := tmp_path / "books.bak")
    assert "never replaces" in books.run("backup", path).err
    assert "is in use" in books.run("restore", path).err
    for content in (b"", b"job_id,user\n" * 100, path.read_bytes()[:20_000]):
        assert "or damaged" in on_sqlite.run("restore", books.file(content)).err
    assert "has not been set up" in on_sqlite.run("backup", tmp_path / "empty.bak").err
    assert sorted(p.name for p in tmp_path.iterdir() if "bak" in p.name or p.name[0] == ".") == ["books.bak"]
