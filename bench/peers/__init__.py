"""Scripts that do a job with another tool. `Bench.peer` runs each in a fresh process."""
