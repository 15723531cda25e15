"""A sample site to try Joulebook on."""
