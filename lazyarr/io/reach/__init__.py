"""What the user's code can reach, and a digest of that."""
