"""Admissions, and the holds that they place."""
