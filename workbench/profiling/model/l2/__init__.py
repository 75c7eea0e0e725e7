"""L2 for the whole grid: which visits find their lines there, and what the others cost memory."""
