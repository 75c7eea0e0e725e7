"""The address space, what lies in it, and the way from an address to its bytes."""
