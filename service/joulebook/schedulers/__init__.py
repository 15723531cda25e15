"""All that knows a scheduler, in one folder for each."""
