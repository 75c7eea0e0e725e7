"""Bursts: a few threads in a hot loop run many steps in C, since NumPy takes microseconds over even one element.

No instruction is written again for this. `tracing.py` runs a step's own NumPy code on stand-ins for arrays, and notes
the operations. `lanes.c` carries those out, in the scheduler's order. `replay.py` then shows the checks the accesses.
"""
