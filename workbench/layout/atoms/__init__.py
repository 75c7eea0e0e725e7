"""MMA and copy instructions as thread-value layouts, alone and tiled."""
