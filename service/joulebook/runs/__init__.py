"""Job records: how they arrive and become runs."""
