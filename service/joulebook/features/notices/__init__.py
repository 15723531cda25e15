"""Messages that come to the user."""
