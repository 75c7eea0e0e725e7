"""A function measured over a grid of settings, in a file from which it can resume."""
