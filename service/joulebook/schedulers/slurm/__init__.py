"""Slurm: its logs, its nodes, its job scripts, and the sync that follows it."""
