"""Signing in, and people."""

from joulebook.operations import Operation

OPERATIONS = {
    "login": Operation("POST", "sign-in-links", "access.sessions:link", 201),
    "people": Operation("GET", "people", "people.person:page"),
    "person": Operation("GET", "person", "people.person:show"),
    "export_person": Operation("GET", "person/export", "people.export:export"),
    "join_people": Operation("POST", "person/join", "people.join:join_people"),
    "retire_person": Operation("POST", "person/retire", "people.leaving:retire"),
    "forget_person": Operation("POST", "person/forget", "people.leaving:forget"),
    "unbind_person": Operation("POST", "person/unbind", "people.leaving:unbind", 204),
    "join_projects": Operation("POST", "project/join", "people.join:join_projects"),
}
