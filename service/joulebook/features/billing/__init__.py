"""Closed months, statements and exports."""
