"""Reading meters from a Prometheus server, or from one that answers as it does."""
