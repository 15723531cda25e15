"""What people read: runs, totals, explanations and meters."""
