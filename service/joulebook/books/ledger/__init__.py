"""Entries, grants, balances and closed months. The ledger does not know what an entry is for."""
