"""NumPy's own tests, taken from the installed package, as a measure of lazyarr."""
