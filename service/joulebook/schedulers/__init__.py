"""The code that knows about particular schedulers, in one folder for each."""
