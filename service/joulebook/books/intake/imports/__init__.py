"""The record of imports, which lets each be undone."""
