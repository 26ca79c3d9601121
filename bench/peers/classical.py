"""Compares effnet's classical classifiers with scikit-learn's and XGBoost's, on the same features and folds.

effnet features DATA --features hsv --out hsv.safetensors
python bench/peers/classical.py build/bin/classical_bench hsv.safetensors

Both sides run on one thread. The processor time covers scaling, fitting and predicting probabilities in all folds.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import VarianceThreshold
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier


def peers(features: int) -> dict[str, Any]:
    """With effnet's settings, for this many features that are not constant."""
    prior = ConstantKernel(25, "fixed") * RBF(features**0.5, "fixed")
    return {
        "logistic_regression": LogisticRegression(max_iter=1000),
        "nearest_neighbours": KNeighborsClassifier(),
        "svm": SVC(gamma=1 / features, probability=True, random_state=0),
        "naive_bayes": GaussianNB(),
        "decision_tree": DecisionTreeClassifier(random_state=0),
        "random_forest": RandomForestClassifier(random_state=0),
        "gradient_boosting": GradientBoostingClassifier(random_state=0),
        "sgd": SGDClassifier(loss="log_loss", random_state=0),
        "gaussian_process": GaussianProcessClassifier(prior),
        "mlp": MLPClassifier(random_state=0),
        "adaboost": AdaBoostClassifier(n_estimators=100, random_state=0),
        "xgboost": XGBClassifier(n_jobs=1),
    }


def peer_probabilities(name: str, features: Any, labels: Any, asked: Any) -> Any:
    varying = int((np.ptp(features, axis=0) > 0).sum())
    pipeline = make_pipeline(VarianceThreshold(), StandardScaler(), peers(varying)[name])
    with warnings.catch_warnings(action="ignore"):  # the MLP's 200 epochs often end before it has converged
        return pipeline.fit(features, labels).predict_proba(asked)


def cross_validate(name: str, features: Any, labels: Any, folds: Any) -> tuple[float, float]:
    start = time.process_time()
    correct = 0
    for fold in np.unique(folds):
        train, test = folds != fold, folds == fold
        probabilities = peer_probabilities(name, features[train], labels[train], features[test])
        correct += int((probabilities.argmax(axis=1) == labels[test]).sum())
    return correct / len(labels), time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bench", help="the program classical_bench")
    parser.add_argument("features", help="a safetensors file from `effnet features`")
    parser.add_argument("classifiers", nargs="*", default=list(peers(1)))
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--columns", type=int, help="use only the first so many features")
    arguments = parser.parse_args()

    table = load_file(arguments.features)
    features, labels = np.ascontiguousarray(table["features"][:, : arguments.columns]), table["labels"]
    folds = np.zeros(len(labels), np.int32)
    splitter = StratifiedGroupKFold(arguments.folds, shuffle=True, random_state=0)
    for fold, (_, test) in enumerate(splitter.split(features, labels, table["groups"])):
        folds[test] = fold

    print("| classifier | effnet | peer | effnet's time | peer's time |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        file = Path(folder) / "folds.safetensors"
        save_file({"features": features, "labels": labels, "folds": folds}, file)
        for name in arguments.classifiers:
            _, accuracy, seconds = subprocess.check_output([arguments.bench, file, name], text=True).split()
            peer_accuracy, peer_seconds = cross_validate(name, features, labels, folds)
            accuracies = f"{float(accuracy):.1%} | {peer_accuracy:.1%}"
            print(f"| `{name}` | {accuracies} | {float(seconds):.3f} s | {peer_seconds:.3f} s |", flush=True)


if __name__ == "__main__":
    main()
