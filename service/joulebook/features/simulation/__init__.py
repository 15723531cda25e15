"""Replaying a workload with users who choose."""
