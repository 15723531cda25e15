"""The dated versions of sites, machines and tariffs, and the built-in figures for them."""
