"""Batches of arrays of unequal lengths."""
