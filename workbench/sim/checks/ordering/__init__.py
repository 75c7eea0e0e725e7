"""Happens-before: which accesses are in order. It finds no fault itself, and the checks ask it."""
