"""The simulated GPU: its state, how it steps, and the events that it emits."""
