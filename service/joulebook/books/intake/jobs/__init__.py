"""Turning any scheduler's records of jobs into runs."""
