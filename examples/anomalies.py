"""Monthly anomalies of daily temperatures, with xarray: from a folder of NetCDF files to Zarr, in little memory."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy
import psutil
import xarray

import lazyarr as la

WARMING = 0.03  # of the synthetic climate, in kelvins a year


def make_files(folder, years, rows):
    """A file for each year, packed as archives have them: seasons, a slow warming, and noise."""
    lat = xarray.DataArray(numpy.linspace(-89, 89, rows), dims="lat")
    lon = numpy.linspace(0, 360, 2 * rows, endpoint=False)
    packing = {"dtype": "int16", "scale_factor": numpy.float32(0.01), "add_offset": numpy.float32(280)}
    encoding = {"t": packing | {"_FillValue": -32768, "chunksizes": (5, rows, 2 * rows)}}
    for year in range(years):
        days = xarray.DataArray(xarray.date_range(f"{2000 + year}-01-01", f"{2000 + year}-12-31"), dims="time")
        climate = 300 - abs(lat) / 2 - lat / 6 * numpy.cos(days.dt.dayofyear / 365.25 * 2 * numpy.pi) + WARMING * year
        noise = la.random.threefry(year).standard_normal((len(days), rows, 2 * rows), la.float32)
        t = xarray.DataArray(noise, {"time": days, "lat": lat, "lon": lon}, name="t", attrs={"units": "K"})
        t = t.chunk(time=5, chunked_array_type="lazyarr") + climate
        t.rename("t").to_netcdf(folder / f"{2000 + year}.nc", encoding=encoding)


def write_anomalies(folder, name, output):
    """With Dask, only `chunked_array_type` would differ."""
    with xarray.open_mfdataset(sorted(folder.glob("*.nc")), chunked_array_type="lazyarr") as daily:
        monthly = daily[name].resample(time="MS").mean()
        anomalies = monthly.groupby("time.month") - monthly.groupby("time.month").mean()
        anomalies.rename("anomaly").drop_encoding().to_zarr(output, consolidated=False)
        return daily[name].nbytes


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of NetCDF files; without it, synthetic ones are made")
    parser.add_argument("--variable", default="t", help="with the dimensions time, lat and lon")
    parser.add_argument("--output", help="a new Zarr store; without it, the anomalies are not kept")
    parser.add_argument("--memory-limit", default="64MiB")
    parser.add_argument("--years", type=int, default=10, help="of synthetic data")
    parser.add_argument("--rows", type=int, default=128, help="of its grid")
    options = parser.parse_args(arguments)
    if options.folder and not any(options.folder.glob("*.nc")):
        parser.error(f"{options.folder} has no .nc files")

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=".")))
        stack.enter_context(la.use_memory_limit(options.memory_limit))
        if not options.folder:
            make_files(scratch, options.years, options.rows)
        output, began = options.output or scratch / "anomalies.zarr", time.perf_counter()
        nbytes = write_anomalies(options.folder or scratch, options.variable, output)
        seconds, resident = time.perf_counter() - began, psutil.Process().memory_info().rss

        anomaly = xarray.open_zarr(output, consolidated=False, chunked_array_type="lazyarr").anomaly
        overall = anomaly.weighted(numpy.cos(numpy.deg2rad(anomaly.lat))).mean(["lat", "lon"])
        yearly = overall.compute().groupby("time.year").mean()
    print(f"{nbytes / 1e9:.2f} GB became {len(anomaly)} months in {seconds:.1f} s, with {resident >> 20} MiB resident")
    if len(yearly) > 1:
        print(f"The trend of the global mean is {10 * numpy.polyfit(yearly.year, yearly, 1)[0]:.2f} a decade.")


if __name__ == "__main__":
    main(sys.argv[1:])
