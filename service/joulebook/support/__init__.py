"""What every part needs: the clock, errors, settings, quantities and charts."""
