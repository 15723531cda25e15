"""The service's background work."""
