"""Control flow, synchronisation and exchanges within a warp."""
