"""The ways in. They are thin, and all reach the same use cases."""
