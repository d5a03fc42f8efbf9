"""LightGBM or XGBoost inside GridSearchCV. argv: lgbm|xgb outer_jobs inner_jobs|default trees"""

import sys

import numpy as np
from sklearn.model_selection import GridSearchCV

kind, outer, inner, trees = sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4])
kw = {} if inner == "default" else {"n_jobs": int(inner)}
r = np.random.default_rng(0)
X = r.standard_normal((10000, 20))
y = np.sin(X[:, 0] * X[:, 1]) + X[:, 2] ** 2
if kind == "lgbm":
    from lightgbm import LGBMRegressor as M

    kw.update(verbose=-1, deterministic=True, force_col_wise=True)
else:
    from xgboost import XGBRegressor as M
g = GridSearchCV(
    M(n_estimators=trees, **kw), {"learning_rate": [0.05, 0.1]}, cv=2, n_jobs=outer, refit=False
).fit(X, y)
print(g.cv_results_["mean_test_score"].tolist())
