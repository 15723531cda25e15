"""What a proposal would do."""

from joulebook.operations import Operation

OPERATIONS = {
    "whatif": Operation("POST", "whatif", "whatif.compare:compare"),
    "whatif_grants": Operation("POST", "whatif/grants", "whatif.compare:grants_file"),
}
