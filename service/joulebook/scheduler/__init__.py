"""Following Slurm."""
