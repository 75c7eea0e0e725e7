"""What the profilers give: traces, counters and samples, as tables that show and save themselves."""
