"""The batches, node-hours and runs that wait for settlement."""
