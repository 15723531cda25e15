"""Charges, corrections, grants and balances."""
