"""Signing in, and people."""

from joulebook.operations import Operation

OPERATIONS = {
    "login": Operation("POST", "sign-in-links", "access.sessions:link", 201),
}
