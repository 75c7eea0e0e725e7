"""The grid of cells behind most pictures: its data, its still forms, and its way to the browser."""
