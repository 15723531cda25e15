"""The Standard Workload Format, in which logs of many schedulers are published."""
