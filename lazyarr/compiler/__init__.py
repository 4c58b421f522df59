"""Whole functions: recorded once, and then replayed, or told apart from what they were."""
