"""Replaying the stored history."""

from joulebook.operations import Operation

OPERATIONS = {"simulate": Operation("POST", "simulations", "simulation.history:simulate")}
