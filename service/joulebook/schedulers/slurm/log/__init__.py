"""Reading Slurm's accounting log, as text or JSON."""
