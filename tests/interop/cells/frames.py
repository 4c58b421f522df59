import io

import numpy as np
import pandas as pd
from showing import show

rng = np.random.default_rng(1)
table = rng.normal(size=(12, 3))
keys = np.arange(12) % 3


def frame():
    return pd.DataFrame(table * 2 + 1, columns=list("abc"))


# %% a frame of a matrix
show(frame(), frame().describe())

# %% a frame of columns
show(pd.DataFrame({"x": table[:, 0] * 2 - 1, "even": keys % 2 == 0, "key": keys + 1}))

# %% records of reductions
show(pd.DataFrame([{"err": abs(column).max(), "n": (column > 0).sum()} for column in table.T]).describe())

# %% a series with an index
show(pd.Series(table[:, 0] ** 2 + 1, index=np.arange(12) * 10 + 5).idxmax())

# %% values join an expression
show(np.sqrt(frame().values ** 2 + 1).sum(1), frame()["a"].to_numpy() * table[:, 1] + 1)

# %% a series keeps its index
show(np.exp(frame()["a"] / 2) + table[:, 0] * 2, table[:, 0] * 2 - frame()["b"])

# %% a new column
df = frame()
df["d"] = np.where(df["a"] > 1, table[:, 0] * 2, np.nan)
show(df, df["d"].isna().sum())

# %% rows by a mask
show(frame().loc[table[:, 0] * 2 > 0.5], frame()[table[:, 1] + 1 > 1])

# %% rows by position
show(frame().iloc[np.argsort(table[:, 0] * -1)[:3]])

# %% a row by a reduction
show(frame().iloc[(table[:, 0] * 2).argmax()])

# %% labels from reductions
df, last = frame(), (keys * 2).max()
df.at[(keys * 2).argmax(), "a"] = 9
show(last in df.index, last in pd.Index([4, 7]), df["a"].get(last), df.loc[last], df.index[last], df["a"][last])
show(df["b"].replace((table * 2 + 1)[:, 1].max(), 0), pd.Index([5, 6, 7, 8, 9])[last])

# %% a series is a copy
state, history = np.zeros(2) * 2, []
for _ in range(3):
    state += 1
    history += [pd.Series(state), pd.Index(state)]
show([each[0] for each in history])

# %% writing by a mask
df = frame()
df[table * 2 > 1] = 0
show(df)

# %% writing a column through loc
df = frame()
df.loc[:, "a"] = table[:, 1] * 3 + 1
df.loc[2, "b"] = table[0, 0] * 2
show(df)

# %% grouping by an array
show(frame().groupby(keys * 2 + 1).mean())

# %% grouping with a callback
show(frame().assign(k=keys).groupby("k")["a"].apply(lambda s: np.sqrt((s.to_numpy() ** 2).sum())))

# %% a callback on raw windows
show(frame()["a"].rolling(4).apply(lambda w: (w * np.arange(4)).sum() / 6, raw=True))

# %% cutting into bins
show(pd.cut(table[:, 0] * 2 + 1, np.linspace(-6, 6, 5)).codes)

# %% a cross table
show(pd.crosstab(keys + 1, table[:, 0] * 2 > 0))

# %% dates
days = pd.to_datetime(np.datetime64("2020-01-01") + np.arange(12) * 3)
show(pd.Series(table[:, 0] * 2 + 1, days).resample("W").sum())

# %% membership and mapping
show(pd.Series(keys).isin(np.arange(2) * 2), pd.unique(pd.Series(keys * 2 + 1)))

# %% filling with a reduction
show(frame().where(frame() > 1).fillna(float((table * 2).mean())))


# %% a query sees local variables
def selected(x):
    limit = x * 2 + 1
    return frame().query("b > @limit") if (limit * limit).sum() else None


show(selected(table[:, 0]))

# %% text and back
show(pd.read_csv(io.StringIO(frame().to_csv(index=False))).to_numpy() * 2 - table)

# %% products
show(frame() @ (table.T * 2 + 1)[:, :2], np.corrcoef(frame().to_numpy().T * 2))

# %% no copy on request
data = table * 2 + 1
view = pd.DataFrame(data, copy=False)
data[0] = 0
show(view.iloc[0])
