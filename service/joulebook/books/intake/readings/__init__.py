"""Taking in the readings that collectors send."""
