"""Pictures of Blackwell's tensor memory, and of the instruction that works in it."""
