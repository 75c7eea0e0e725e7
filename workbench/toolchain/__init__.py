"""The C compiler and the disk cache, which the simulator and the runtime both use."""
