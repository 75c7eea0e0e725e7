"""Instructions from registers to registers, thread by thread."""
