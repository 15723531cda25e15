"""Tokens, roles, people and projects."""
