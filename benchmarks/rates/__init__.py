"""Microbenchmarks that each measure one rate of a GPU by itself. README.md has the method."""
