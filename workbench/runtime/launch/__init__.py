"""From a compiled kernel and its arguments to a run, on a GPU or in the simulator."""
