"""Signing in, and people."""

from joulebook.interfaces.operations import Operation

OPERATIONS = {
    "login": Operation("POST", "sign-in-links", "books.access.sessions:link", 201),
    "people": Operation("GET", "people", "features.people.person:page"),
    "person": Operation("GET", "person", "features.people.person:show"),
    "export_person": Operation("GET", "person/export", "features.people.export:export"),
    "join_people": Operation("POST", "person/join", "features.people.join:join_people"),
    "retire_person": Operation("POST", "person/retire", "features.people.leaving:retire"),
    "forget_person": Operation("POST", "person/forget", "features.people.leaving:forget"),
    "unbind_person": Operation("POST", "person/unbind", "features.people.leaving:unbind", 204),
    "join_projects": Operation("POST", "project/join", "features.people.join:join_projects"),
}
