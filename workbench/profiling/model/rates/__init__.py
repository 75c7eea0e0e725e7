"""Microbenchmarks that each measure one rate of a GPU by itself. docs/calibration.md has the method."""
