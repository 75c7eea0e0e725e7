"""Lets a script that was written for a GPU run without one: the device "cuda" gives host arrays."""
