"""Reading and applying the site file, and fitting machines' power models."""
