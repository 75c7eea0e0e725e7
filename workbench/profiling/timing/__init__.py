"""The timer: its clocks, its check of each contender's result, and the roofline's ceilings."""
