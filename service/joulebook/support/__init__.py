"""What every part needs: the clock, errors, settings, HTTP, quantities, templates and charts."""
