"""Taking facts in: the site file, jobs, readings, grid data and files of grants."""
