"""From pasted text to a layout."""
