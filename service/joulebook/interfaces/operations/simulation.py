"""Replaying the stored history."""

from joulebook.interfaces.operations import Operation

OPERATIONS = {"simulate": Operation("POST", "simulations", "features.simulation.history:simulate")}
