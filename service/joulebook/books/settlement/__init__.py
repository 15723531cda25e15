"""From facts to entries: attribute readings to runs, price the runs, post the difference, and verify."""
