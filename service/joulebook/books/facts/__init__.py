"""What is known to have happened, and the queues of work that new facts leave for settlement."""
