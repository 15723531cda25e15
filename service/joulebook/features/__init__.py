"""What is built on the books."""
