"""Runs a command and prints its exit status, wall seconds, CPU seconds and peak bytes.

A child's peak memory starts at its parent's, so the parent must be this bare interpreter and not one that holds tables.
"""

import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
    wall = time.perf_counter() - start
    print(os.waitstatus_to_exitcode(status), wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
