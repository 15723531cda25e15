"""From readings and records to a run's energy, carbon and charge."""
