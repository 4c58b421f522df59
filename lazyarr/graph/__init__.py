"""`Array`, and what operations on it are recorded with: nodes, views, writes, the tape, and small work."""
