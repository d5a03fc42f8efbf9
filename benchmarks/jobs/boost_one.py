"""One LightGBM or XGBoost fit with the native API and default threads. argv: lgbm|xgb trees"""

import sys

sys.modules["sklearn"] = sys.modules["pandas"] = None  # only to start faster
import numpy as np

r = np.random.default_rng(0)
X = r.standard_normal((30000, 30))
y = np.sin(X[:, 0] * X[:, 1]) + X[:, 2] ** 2
if sys.argv[1] == "lgbm":
    import lightgbm as l

    p = l.train(
        {"verbose": -1, "deterministic": True, "force_col_wise": True}, l.Dataset(X, y), int(sys.argv[2])
    ).predict(X[:500])
else:
    import xgboost as x

    p = x.train({}, x.DMatrix(X, y), int(sys.argv[2])).predict(x.DMatrix(X[:500]))
print(repr(float(p.sum())))
