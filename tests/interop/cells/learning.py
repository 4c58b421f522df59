import numpy as np
from PIL import Image, ImageFilter
from showing import show
from skimage import color, draw, exposure, feature, filters, measure, morphology, transform, util
from sklearn import cluster, decomposition, ensemble, linear_model, metrics, model_selection, neighbors, pipeline, svm
from sklearn import preprocessing as scaling

rng = np.random.default_rng(3)
X = rng.normal(size=(60, 4)) + np.arange(60)[:, None] % 3 * 3
y = np.arange(60) % 3
target = X @ np.arange(4.0) + rng.normal(size=60)
rows, columns = np.mgrid[:24, :32]
grey = (np.sin(rows / 3) * np.cos(columns / 4) + 1.01) / 2.03
picture = (np.dstack([grey, grey**2, 1 - grey]) * 255).astype(np.uint8)

# %% k-means
show(cluster.KMeans(3, n_init=1, random_state=0).fit(X * 2 + 1).cluster_centers_)

# %% density clusters
show(cluster.DBSCAN(eps=1.0).fit_predict(X / 2 - 1))

# %% a regression
model = linear_model.LinearRegression().fit(X * 2 - 1, target)
show(model.coef_ * 2 + 1, ((model.predict(X * 2 - 1) - target) ** 2).mean())

# %% the lasso, with weights
show(linear_model.Lasso(0.1).fit(X, target * 2 + 1, sample_weight=y * 2 + 1).coef_)

# %% a split and a classifier
train, test, known, hidden = model_selection.train_test_split(X * 2 + 1, y, random_state=0)
show(neighbors.KNeighborsClassifier(3).fit(train, known).score(test, hidden))

# %% a search over a log scale
search = model_selection.GridSearchCV(linear_model.Ridge(), {"alpha": np.logspace(-1, 2, 3) * 2}, cv=2).fit(X, target)
show(search.best_params_)

# %% a score by a callback
scorer = metrics.make_scorer(lambda true, guess: -np.abs(true - guess).mean())
show(model_selection.cross_val_score(linear_model.Ridge(), X * 2 + 1, target, scoring=scorer, cv=3))

# %% a pipeline with a function
steps = scaling.FunctionTransformer(lambda a: np.log1p(a * a)), scaling.StandardScaler(), svm.SVC()
show(pipeline.make_pipeline(*steps).fit(X, y).predict(X[:9] * 1.1 - 0.1))

# %% scaling in place
data = X * 2 + 1
scaling.StandardScaler(copy=False).fit_transform(data)
show(data[:3])

# %% principal components
show(abs(decomposition.PCA(2).fit_transform((X - X.mean(0)) / X.std(0))[:4]))

# %% a forest
show(ensemble.RandomForestClassifier(5, random_state=0).fit(X * 2 + 1, y).feature_importances_)

# %% metrics
show(metrics.confusion_matrix(y, (X[:, 0] / 3).round().clip(0, 2).astype(int)), metrics.roc_auc_score(y > 0, X[:, 1]))

# %% a threshold
show(filters.threshold_otsu(grey * 2 + 1), (grey * 2 + 1 > filters.threshold_otsu(grey * 2 + 1)).sum())

# %% edges
show(filters.sobel(grey * 2 - 1)[5], feature.canny(grey * 2 + 1).sum())

# %% regions
regions = measure.regionprops(measure.label(grey * 2 > 1.6), grey)
show([(each.area, each.centroid, each.intensity_mean) for each in regions])

# %% outlines
show([len(each) for each in measure.find_contours(grey * 2 - 1, 0.3)])

# %% morphology
show(morphology.dilation(grey * 2 > 1.7, morphology.disk(1)).sum(0))

# %% colours
show(color.rgb2hsv(picture / 255 * 0.9)[3, :4], util.img_as_ubyte(grey * 0.5 + 0.25)[3])

# %% warping
show(transform.resize(grey * 2 + 1, (4, 5)), transform.rotate(grey * 0.5 + 0.1, 30)[12])

# %% drawing into an array
canvas = np.zeros((9, 9)) * 2 + 1
canvas[draw.disk((4, 4), 3)] = 5
show(canvas.sum(1), exposure.rescale_intensity(canvas * 2 - 1)[4])

# %% Pillow from an array
show(np.asarray(Image.fromarray(255 - picture // 2).resize((4, 3))))

# %% Pillow from a strided array
show(np.array(Image.fromarray((picture // 2 + 1)[::2, ::-1, 0]).filter(ImageFilter.BLUR))[3])

# %% Pillow into an expression
show(
    (np.asarray(Image.fromarray(picture).convert("L")) / 255 - 0.5).max(1),
    (grey * Image.fromarray(picture[..., 0])).sum(),
)
