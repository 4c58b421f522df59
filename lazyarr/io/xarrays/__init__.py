"""xarray's chunk manager. `lazyarr_xarray.py` makes these functions its methods."""
