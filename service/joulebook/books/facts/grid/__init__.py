"""Stored carbon intensities, forecasts and electricity prices."""
