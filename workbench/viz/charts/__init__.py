"""Charts of timings and profiles, on plotly."""
