"""A real scikit-learn job on two OpenMP threads. It prints a digest of its predictions."""

import hashlib
import sys

from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier

trees = int(sys.argv[1]) if len(sys.argv) > 1 else 5
features, labels = make_classification(n_samples=20_000, n_features=40, n_informative=20, random_state=0)
model = HistGradientBoostingClassifier(max_iter=trees, early_stopping=False, random_state=0)
model.fit(features, labels)
print("answer", hashlib.sha256(model.predict_proba(features[:5000]).tobytes()).hexdigest()[:16])
