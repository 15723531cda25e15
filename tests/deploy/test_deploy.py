"""What deploy/ holds. Nothing here runs under systemd or in a container: their commands run as plain processes."""

import json
import os
import re
import shlex
import shutil
import sys
import time

import pytest

from tests.databases import only_on
from tests.deploy.conftest import service, succeeds, tool
from tests.harness import BIN, ROOT, record

DEPLOY = ROOT / "deploy"
UNITS = sorted(path for path in (DEPLOY / "systemd").iterdir() if path.suffix in (".service", ".timer"))


def unit(name, var="/var"):
    """Point the paths of its programs to where they are in this test."""
    text = (DEPLOY / "systemd" / name).read_text().replace("/var/", f"{var}/")
    return re.sub(r"/opt/joulebook(-collector)?/bin", str(BIN), text)


def test_systemd_finds_no_fault_in_any_unit(tmp_path):
    for path in UNITS:
        (tmp_path / path.name).write_text(unit(path.name))
    said = succeeds(tool("systemd-analyze"), "verify", *tmp_path.iterdir())
    assert [line for line in said.splitlines() if "joulebook" in line] == []  # a misspelt key is only a warning


@pytest.mark.parametrize(("name", "most"), [("joulebook", 20), ("joulebook-backup", 20), ("joulebook-collector", 55)])
def test_the_units_are_hardened(name, most):
    """systemd scores a unit's exposure out of 100. A unit with no hardening gets 96."""
    path = DEPLOY / f"systemd/{name}.service"
    succeeds(tool("systemd-analyze"), "security", "--offline=true", f"--threshold={most}", path)


@only_on("sqlite")
def test_the_backup_unit_s_commands_keep_two_weeks(books, tmp_path):
    books.apply()
    books.import_jobs(record(1, 0, 3600))
    (backups := tmp_path / "lib/joulebook-backups").mkdir(parents=True)
    for name, days in ("daily-old.db", 15.1), ("daily-recent.db", 13.9), ("upgrade-old.db", 99):
        (backups / name).touch()
        os.utime(backups / name, (time.time() - days * 86400,) * 2)
    text = unit("joulebook-backup.service", tmp_path)
    text = text.replace("${JOULEBOOK_BACKUP_DAYS}", re.search("JOULEBOOK_BACKUP_DAYS=(.+)", text)[1])
    for command in re.findall(r"^ExecStart=(.+)", text.replace("%%", "%").replace("$$", "$"), re.MULTILINE):
        succeeds(*shlex.split(command), env=os.environ | books.env)
    new, *kept = sorted(backups.iterdir())
    assert [path.name for path in kept] == ["daily-recent.db", "upgrade-old.db"]
    listed = succeeds(BIN / "joulebook", "jobs", "--json", env=os.environ | books.env | {"JOULEBOOK_DB": str(new)})
    assert [run["job_id"] for run in json.loads(listed)] == ["1"]


@only_on("postgresql")
def test_the_compose_file_is_valid_and_its_commands_work(books, authority, tmp_path):
    shutil.copy(DEPLOY / "container/compose.yaml", tmp_path)
    books.file("POSTGRES_PASSWORD=p@ss/word", ".env")
    config = json.loads(succeeds(tool("docker-compose"), "config", "--format=json", cwd=tmp_path))["services"]
    ours, db = config["joulebook"], config["db"]
    assert ours["environment"]["PGPASSWORD"] == db["environment"]["POSTGRES_PASSWORD"] == "p@ss/word"
    assert (ROOT / ours["build"]["dockerfile"]).is_file()

    def here(words, port):
        places = {"/etc/joulebook": str(authority.file.parent), "0.0.0.0": "127.0.0.1", "8470": port}
        return [re.sub("|".join(places), lambda found: places[found[0]], word) for word in words]

    authority.issue("joulebook.example.org")
    with service(books, *here(ours["command"], "0")) as served:
        assert ours["healthcheck"]["test"][:2] == ["CMD", "python"]
        succeeds(sys.executable, *here(ours["healthcheck"]["test"][2:], served.url.rpartition(":")[2]))


def test_the_image_is_given_every_file_that_it_copies():
    copied = " ".join(re.findall(r"^COPY (\w.*) \S+$", (DEPLOY / "container/Containerfile").read_text(), re.MULTILINE))
    let_in = re.findall(r"^!(.+)", (DEPLOY / "container/Containerfile.dockerignore").read_text(), re.MULTILINE)
    assert sorted(copied.split()) == sorted(name for name in let_in if (ROOT / name).exists())


def test_ansible_can_read_the_playbook(tmp_path):
    playbook, env = DEPLOY / "ansible/joulebook.yml", os.environ | {"ANSIBLE_HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    succeeds(tool("ansible-playbook"), "--syntax-check", "--inventory=localhost,", playbook, env=env)
