"""Joulebook's node agent: reads meters and jobs, spools the readings and sends them to the service."""
