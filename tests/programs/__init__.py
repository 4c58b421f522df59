"""Random programs, run on NumPy and on lazyarr side by side. See docs/contributing.md."""
