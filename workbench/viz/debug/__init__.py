"""Views of one kernel: its faults, its counts by line, its assembly, and its state at a stop."""
