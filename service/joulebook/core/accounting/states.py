"""The states of a run, and what follows from each. A log's reader maps its scheduler's states to these.

The values are what the API and our CSV take and show. A run may also have no state, or a word that is not listed
here; it is then charged as any other.
"""


class State:
    """These are plain strings, because Polars' text functions refuse the members of an enum."""

    QUEUED = "PENDING"
    STARTING = "CONFIGURING"
    RUNNING = "RUNNING"
    SUSPENDED = "SUSPENDED"
    RESIZED = "RESIZING"  # this segment is over, and the run goes on at another size
    COMPLETED = "COMPLETED"
    TIMED_OUT = "TIMEOUT"
    FAILED = "FAILED"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    CANCELLED = "CANCELLED"
    REQUEUED = "REQUEUED"
    PREEMPTED = "PREEMPTED"
    NODE_FAILED = "NODE_FAIL"
    BOOT_FAILED = "BOOT_FAIL"


UNFINISHED = [State.STARTING, State.RUNNING, State.SUSPENDED]
# The job used all the time that it needed or was allowed, so its length says something about the next one's.
RAN_ITS_COURSE = [State.COMPLETED, State.TIMED_OUT]
# The user paid, and probably has no result.
WASTED = [State.FAILED, State.OUT_OF_MEMORY, State.TIMED_OUT]
# The failure is the site's, so the run is free.
REFUNDED = [State.NODE_FAILED, State.BOOT_FAILED]
# The scheduler may run the job again.
MAY_RETURN = [State.REQUEUED, State.PREEMPTED, *REFUNDED]
