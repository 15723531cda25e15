"""Downloads whose headings vary with the place, the language or the time zone, one file each.

A module has `recognises(titles)`, which is given a line that may be the header, and `read(download)`, which yields
chunks with `start`, `end`, `value`, `basis`, `source` and `estimated`. Its `SIGNAL` says what the values are.
"""

from joulebook.books.intake.grid.downloads import energy_charts, energy_charts_intensity, entsoe, smard, watttime

DOWNLOADS = [entsoe, smard, energy_charts, energy_charts_intensity, watttime]
