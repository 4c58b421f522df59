import numpy as np
from scipy import fft, integrate, interpolate, linalg, ndimage, optimize, signal, sparse, spatial, special, stats
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, cg, eigsh, splu
from showing import show

rng = np.random.default_rng(2)
t = np.linspace(0, 1, 50)
noise = rng.normal(size=50)
image = rng.random((16, 16))
points = rng.random((20, 3))
laplacian = sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(50, 50), format="csc")


def bowl(x):
    return ((x - np.arange(3)) ** 2 * (1 + np.arange(3))).sum()


def slope(x):
    return 2 * (x - np.arange(3)) * (1 + np.arange(3))


# %% L-BFGS-B with a Jacobian
show(optimize.minimize(bowl, np.zeros(3) + 1, jac=slope, method="L-BFGS-B").x.round(4) + 1)

# %% SLSQP with a constraint
plane = {"type": "eq", "fun": lambda x: (x * 2).sum() - 1}
show(optimize.minimize(bowl, np.ones(3), jac=slope, method="SLSQP", constraints=plane).x.round(4))

# %% the simplex method
show(optimize.minimize(bowl, np.ones(3) * 2, method="Nelder-Mead").x.round(2) + 1)


# %% fitting a curve
def decay(x, height, rate):
    return height * np.exp(-rate * x)


show(optimize.curve_fit(decay, t, decay(t, 2, 3) + 0.01 * noise)[0].round(4))

# %% least squares
show(optimize.least_squares(lambda p: p[0] * t + p[1] - noise, np.zeros(2), bounds=(-np.ones(2), 9)).x.round(4))

# %% roots
show(optimize.fsolve(lambda x: x**3 - np.arange(1, 4), np.ones(3)), optimize.brentq(lambda a: (t * a).sum() - 1, 0, 1))

# %% a linear program
show(optimize.linprog(-np.arange(1.0, 4), A_ub=points[:5] + 0.1, b_ub=np.ones(5) * 2).x)

# %% an assignment
show(optimize.linear_sum_assignment(image[:5, :5] * 2 + 1))


# %% an initial value problem
def swing(time, y):
    return np.array([y[1], -np.sin(y[0])]) - 0.1 * y


show(integrate.solve_ivp(swing, (0, 1), np.ones(2), t_eval=t[::10]).y)

# %% odeint
show(integrate.odeint(swing, np.ones(2) / 2, t[::10] * 2, tfirst=True))

# %% quadrature
show(integrate.quad(lambda a: np.exp(-a * t).mean(), 0, (t * 2).max())[0], integrate.simpson(t**2 + 1, x=t))

# %% a sparse product
show(laplacian @ (noise * 2 + 1), (noise * 2 + 1) @ laplacian, laplacian.multiply(t * 2 + 1).sum())

# %% a sparse matrix from coordinates
show(sparse.coo_array((t * 2 + 1, (np.arange(50) % 5, np.arange(50) // 10))).toarray())

# %% a sparse factorisation
show(splu(laplacian).solve(noise * 2 + 1))

# %% conjugate gradients on a callback
show(cg(LinearOperator((50, 50), lambda v: v * (t + 1) * 2, dtype=float), noise * 2, rtol=1e-10)[0])

# %% sparse eigenvalues
show(np.sort(eigsh(laplacian, 3, v0=t * 2 + 1)[0]))

# %% shortest paths
show(csgraph.dijkstra(image * (image > 0.5), indices=0))

# %% a filter
show(ndimage.gaussian_filter(image * 2 - 1, 1.5)[3] * 2 + 1)

# %% a filter with an output
smooth = image * 0 + 1
ndimage.uniform_filter(image * 2, 3, output=smooth)
show(smooth[3] * 2)

# %% labels
labels, count = ndimage.label(image * 2 > 1.4)
show(count, ndimage.sum(image, labels, np.arange(count) + 1))

# %% a filter by a callback
show(ndimage.generic_filter(image[:4, :4], lambda w: (w * w).sum() - w.max(), 3))

# %% resampling an image
show(ndimage.map_coordinates(image, np.stack([t * 15, 15 - t * t * 15]), order=1))

# %% a Butterworth filter
show(signal.sosfiltfilt(signal.butter(2, 0.2, output="sos"), np.sin(t * 9) + noise / 4))

# %% peaks
show(signal.find_peaks(np.sin(t * 30) * (t + 1), height=(t * 2).mean())[0])

# %% a spectrum
show(signal.welch(noise * 2 + t, nperseg=16), abs(fft.rfft(noise * signal.windows.hann(50))) ** 2)

# %% a convolution
show(signal.convolve2d(image * 2 + 1, np.ones((3, 3)) / 9, "valid")[0])

# %% tests
show(stats.ttest_ind(noise * 2 + 1, t * 3).pvalue, stats.linregress(t, 2 * t + noise).slope)

# %% distributions
show(stats.norm(noise.mean(), (noise * 2).std()).pdf(t * 2 - 1), stats.zscore(points * 2 + 1)[0])

# %% a density estimate
show(stats.gaussian_kde(noise * 2 + 1)(t * 4 - 2))

# %% the bootstrap
show(stats.bootstrap((noise * 2,), np.mean, n_resamples=50, rng=np.random.default_rng(0)).standard_error)

# %% splines
show(interpolate.CubicSpline(t, t**2 + noise)(t[:9] / 3), interpolate.interp1d(t, noise * 2 + 1)(t.mean()))

# %% a regular grid
show(interpolate.RegularGridInterpolator((np.arange(16) / 15,) * 2, image * 2 + 1)(points[:, :2] * 0.9 + 0.05))

# %% scattered data
show(interpolate.griddata(points[:, :2], points[:, 2] * 2 + 1, (t[20:30] * 0.9, t[20:30] * 1.1), method="nearest"))

# %% dense algebra
matrix = image @ image.T + np.eye(16) * 2
show(linalg.cho_solve(linalg.cho_factor(matrix), image[0] * 2 + 1), linalg.expm(image[:3, :3] / 4 - 1))

# %% neighbours
show(spatial.KDTree(points * 2 + 1).query(points[:3] * 2, 2), spatial.distance.cdist(points[:3], points[:2] * 2 - 1))

# %% rotations
show(spatial.transform.Rotation.from_rotvec(points[:4] * 2 - 1).apply(points[0] * 3 + 1))

# %% special functions
show(special.erf(t * 2 - 1) * 0.5 + 0.5, special.logsumexp(points * 2 + 1, axis=0), special.j0((t * 2).sum()))
