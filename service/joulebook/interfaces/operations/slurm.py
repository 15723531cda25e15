"""What `joulebook sync` needs beside imports and the queue."""

from joulebook.interfaces.operations import Operation

OPERATIONS = {
    "mirror": Operation("PUT", "accounts", "features.people.mirror:mirror"),
    "position": Operation("GET", "position", "books.facts.runs.position:position"),
}
