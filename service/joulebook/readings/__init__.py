"""Meter readings: how they arrive, are stored and are attributed."""
