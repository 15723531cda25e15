import subprocess
import sys

from tests.processes import PRELOADED

THREADS = "import glob; print(*(open(name).read() for name in glob.glob('/proc/self/task/*/comm')))"


def test_no_import_starts_the_thread_pool_of_polars():
    """A process that is forked after the pool has started waits for it for ever."""
    names = subprocess.check_output([sys.executable, "-c", f"import {', '.join(PRELOADED)}; {THREADS}"], text=True)
    assert "python" in names
    assert "polars-0" not in names
