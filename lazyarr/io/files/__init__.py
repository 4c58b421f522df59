"""Arrays in files: `.npy` and Zarr, read and written by parts."""
