"""Energy- and carbon-aware accounting for HPC centres."""
