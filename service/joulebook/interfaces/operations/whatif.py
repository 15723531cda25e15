"""What a proposal would do."""

from joulebook.interfaces.operations import Operation

OPERATIONS = {
    "whatif": Operation("POST", "whatif", "features.whatif.compare:compare"),
    "whatif_grants": Operation("POST", "whatif/grants", "features.whatif.compare:grants_file"),
}
