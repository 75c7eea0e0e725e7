"""What needs a running kernel: live views, their controls, and linked panes."""
