"""What the families of kernels share on the host: configurations, pipelines, tiles, schedules and copies."""
