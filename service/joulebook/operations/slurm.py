"""What `joulebook sync` needs beside imports and the queue."""

from joulebook.operations import Operation

OPERATIONS = {
    "mirror": Operation("PUT", "accounts", "access.mirror:mirror"),
    "position": Operation("GET", "position", "runs.position:position"),
}
