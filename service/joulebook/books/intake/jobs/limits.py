"""What records of jobs share with queued jobs. The sync needs these, and should not load Polars for them."""

NO_PROJECT = "unassigned"  # the project of a job that names none
MAX_DAYS = 1000  # that a run may last
