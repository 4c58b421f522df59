"""Evaluation in pieces, of graphs that read from files or that would not fit in memory."""
