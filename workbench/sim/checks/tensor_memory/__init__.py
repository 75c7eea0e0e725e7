"""The checks of Blackwell's tensor memory."""
