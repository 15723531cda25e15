"""Taking in intensities and prices, from files and from providers."""
