"""What-if on a year's jobs, as whole processes: with the footprints from the ledger, and worked out afresh.

python benchmarks/whatif.py [JOBS]
"""

import sys

from common import SITE, new_site
from jobs import timed, write_grid, write_log


def main(count: int = 1_000_000) -> None:
    with new_site() as (_, directory):
        log, grid, proposal = directory / "sacct.txt", directory / "grid.csv", directory / "proposal.toml"
        write_log(log, count, "sacct")
        write_grid(grid)
        timed("import", "grid", grid, "--zone=FR", label="import grid")
        timed("import", "jobs", log, label=f"import {count:,} jobs")
        timed("grant", "p1", 10**6, "EBA-kWh", "--from=2026-01-01")
        files = ["--grants", directory / "grants.csv", "--chart", directory / "chart.html"]
        timed("whatif", "--method=cba", *files, label="another tariff")
        timed("whatif", "--method=cba", "--from=2026-06-01", "--to=2026-06-30", label="the same, for one month")
        proposal.write_text(SITE.replace('zone = "FR"', 'zone = "FR"\npue = 1.3').replace("= 560", "= 500"))
        timed("whatif", proposal, *files, label="a site file with another PUE and TDP")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
