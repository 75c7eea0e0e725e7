"""One SM, cycle by cycle: its schedulers and pipes, and its share of the memory system."""
