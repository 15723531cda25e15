"""Stored meter readings, and how each node-hour's energy was attributed."""
