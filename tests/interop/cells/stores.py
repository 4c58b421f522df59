import h5py
import numpy as np
import xarray as xr
from showing import show

rng = np.random.default_rng(4)
field = rng.normal(size=(8, 3, 4))
hours = np.arange(8) * 6


def labelled():
    return xr.DataArray(field * 2 + 1, {"t": hours + 1, "y": np.linspace(-60, 60, 3)}, ("t", "y", "x"), name="a")


# %% a dataset and an attribute
with h5py.File("one.h5", "w") as file:
    file.create_dataset("a", data=field * 2 + 1, compression="gzip").attrs["peak"] = (field * 2).max()
with h5py.File("one.h5") as file:
    show(file["a"][2] * 2 - field[2], file["a"].attrs["peak"])

# %% writing and reading parts
with h5py.File("parts.h5", "w") as file:
    stored = file.create_dataset("a", (8, 3), "f4")
    stored[2:4] = field[0].T[:2] * 2 + 1
    show(stored[np.arange(3) * 2], stored[hours % 12 == 6])

# %% reading into an array
with h5py.File("direct.h5", "w") as file:
    file["a"] = field[0] * 2 + 1
    into = np.zeros((3, 4)) * 2 + 1
    file["a"].read_direct(into)
    show(into)

# %% NumPy's own files
np.savez("both.npz", a=field[0] * 2 + 1, peak=(field * 2).max())
np.savetxt("text.csv", field[0] * 2 + 1, delimiter=",")
show(dict(np.load("both.npz")), np.loadtxt("text.csv", delimiter=",") * 2 + 1)

# %% a memory map
mapped = np.memmap("map.bin", "f8", "w+", shape=(3, 4))
mapped[:] = field[0] * 2 + 1
np.asarray(mapped)[0] *= 2
mapped.flush()
show(np.fromfile("map.bin"))

# %% labelled arithmetic
show((labelled() - labelled().mean("t")) / labelled().std("t"))

# %% selection by label
show(labelled().sel(t=hours[:3] * 2 + 1), labelled().sel(y=(hours * 2.0).mean(), method="nearest"))

# %% selection by a computed index
a = labelled()
show(a.isel(t=a.argmax("t")), a.idxmax("t"))

# %% a mask
a = labelled()
show(a.where(a > 1).count("t"), a.where(a.t > 20, drop=True).shape, a.sortby(a[:, 0, 0])[:, 0, 0])

# %% weights
a = labelled()
show(a.weighted(np.cos(np.deg2rad(a.y))).mean(("y", "x")))

# %% groups and windows
a = labelled()
show(a.groupby(a.t % 12).mean()[:, 0], a.rolling(t=3).mean()[:, 0, 0], a.coarsen(t=2).sum()[:, 0, 0])

# %% interpolation
show(labelled().interp(t=hours[:3] * 1.5 + 2)[:, 0])

# %% a callback on values
show(xr.apply_ufunc(lambda v: np.sqrt(v * v + 1).sum(-1), labelled(), input_core_dims=[["x"]]))

# %% netCDF
labelled().to_netcdf("a.nc")
with xr.open_dataarray("a.nc") as read:
    show(read.load(), read.values[0] * 2 - field[0])

# %% to a frame and back
show(labelled()[:2, :2, 0].to_dataframe(), xr.concat([labelled()[0], labelled()[1] * 2], "t").shape)

# %% writing through labels
a = labelled()
a.loc[{"t": 7}] = field[0] * 3 - 1
a.values[0] *= 2
show(a[:2])
