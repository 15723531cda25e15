"""The operations that the API and the command offer."""
