"""What another tariff would have charged."""
