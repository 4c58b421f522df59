"""One function over many batches or files."""
