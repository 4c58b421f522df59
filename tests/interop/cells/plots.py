import io

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import collections, colors, path, tri
from showing import show

rng = np.random.default_rng(0)
t = np.linspace(0, 4, 120)
table = rng.normal(size=(200, 4)) * 2 + np.arange(4)
X, Y = np.meshgrid(np.linspace(-2, 2, 30), np.linspace(-1, 1, 20))
Z = np.exp(-(X**2) - Y**2) * np.cos(3 * X)

# %% lines
plt.plot(t, np.sin(2 * np.pi * t) * np.exp(-t), "o-", t, 0.1 * t - 0.2)
show(plt.gcf())

# %% columns as lines
plt.plot(table[:20] * 2 + 1)
show(plt.gcf())

# %% box plot
boxes = plt.boxplot(table * 2 - 1)
show(len(boxes["boxes"]), plt.gcf())

# %% violin plot
plt.violinplot(table - table.mean(0), showmedians=True)
show(plt.gcf())

# %% histogram of columns
counts, edges, _ = plt.hist(table / 2 + 1, bins=8)
show(counts, edges, plt.gcf())

# %% histogram with weights and edges
plt.hist(table[:, 0], np.arange(-6, 7) * 1.0, weights=table[:, 1] ** 2 / 4, density=True)
show(plt.gcf())

# %% scatter
plt.scatter(table[:, 0], table[:, 1], s=20 * abs(table[:, 2]), c=table[:, 3] * 2 + 1)
plt.colorbar()
show(plt.gcf())

# %% bars with errors
plt.bar(np.arange(4) - 0.2, table.mean(0), 0.4, yerr=table.std(0) / np.sqrt(len(table)))
plt.xticks(np.arange(4), list("abcd"))
show(plt.gcf())

# %% error bars on both sides
plt.errorbar(t[::20], t[::20] ** 2 + 1, yerr=np.array([t[::20] * 0.2, t[::20] * 0.5]))
show(plt.gcf())

# %% limits from reductions
plt.plot(t, t**2)
plt.axhline((t**2).mean())
plt.xlim(t.min() - 1, t.max() + 1)
plt.text(t.mean(), (t * 3).max(), f"{t.std():.2f}")
show(plt.gcf())

# %% image
plt.imshow(Z * 2 + 1, extent=[X.min(), X.max(), Y.min(), Y.max()], vmax=Z.max() * 2)
show(plt.gcf())

# %% colour image
plt.imshow((np.dstack([X, Y, Z]).clip(0, 1) * 255).astype(np.uint8))
show(plt.gcf())

# %% masked image
plt.imshow(np.ma.masked_where(X**2 + Y**2 < 0.3, Z))
show(plt.gcf())

# %% contours
lines = plt.contour(X, Y, Z * Z + X, levels=np.linspace(-1, 1, 5))
show(lines.levels, plt.gcf())

# %% mesh with a norm
plt.pcolormesh(X, Y, Z**2 + 0.01, norm=colors.LogNorm((Z**2).min() + 0.01, 1))
show(plt.gcf())

# %% arrows
plt.quiver(X[::3, ::3], Y[::3, ::3], -Y[::3, ::3] * 2, X[::3, ::3] / 2 + 1)
show(plt.gcf())

# %% filled where
plt.fill_between(t, np.sin(3 * t), 0, where=np.sin(3 * t) > 0.2)
show(plt.gcf())

# %% stacked areas
plt.stackplot(np.arange(10), abs(table[:10].T) + 1)
show(plt.gcf())

# %% events
plt.eventplot(table[:15].T * 2 + 1)
show(plt.gcf())

# %% pie
plt.pie(abs(table).sum(0), explode=np.arange(4) * 0.05)
show(plt.gcf())

# %% surface
plt.figure().add_subplot(projection="3d").plot_surface(X, Y, Z * 2 - 1)
show(plt.gcf())

# %% a grid of axes
figure, axes = plt.subplots(1, 2)
for each, column in zip(np.ravel(axes), table.T * 2 + 1, strict=False):
    each.step(np.arange(9), column[:9])
show(figure)

# %% segments
points = np.column_stack([t, np.sin(t) * 2 + 1]).reshape(-1, 1, 2)
plt.gca().add_collection(collections.LineCollection(np.concatenate([points[:-1], points[1:]], axis=1), array=t))
plt.autoscale()
show(plt.gcf())

# %% triangles
plt.tripcolor(tri.Triangulation(table[:30, 0], table[:30, 1]), table[:30, 2] * 2 + 1)
show(plt.gcf())

# %% a path keeps its vertices
vertices = np.zeros((3, 2)) * 2 + np.eye(3, 2)
outline = path.Path(vertices)
vertices += 1
show(outline.vertices, outline.contains_points(table[:9, :2] * 0.1 + 1.3))

# %% a colour map and a saved picture
buffer = io.BytesIO()
plt.imsave(buffer, plt.get_cmap("viridis")(Z * 0.5 + 0.5))
show(plt.imread(io.BytesIO(buffer.getvalue())).astype(float).mean(axis=(0, 1)) * 2)
