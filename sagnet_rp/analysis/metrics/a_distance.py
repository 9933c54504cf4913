"""The proxy A-distance (Ben-David et al. 2007): how well a linear classifier tells two domains apart."""

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

FORMULA = "2(1 - 2e)"


def domain_error(first: np.ndarray, second: np.ndarray, folds: int = 5, c: float = 0.01, seed: int = 0) -> float:
    """e, the held-out error of a linear SVM between features `(N, D)` and `(M, D)`.

    The larger set is sampled down to the smaller, so that chance is 1/2. Features are standardised within each
    training fold, so that their scale, which differs between models, does not act as a penalty.
    """
    count, generator = min(len(first), len(second)), np.random.default_rng(seed)
    features = np.concatenate([generator.permutation(side)[:count] for side in (first, second)], dtype=np.float64)
    domains = np.repeat([0, 1], count)
    svm = make_pipeline(StandardScaler(), LinearSVC(C=c, dual=False))
    guesses = cross_val_predict(svm, features, domains, cv=StratifiedKFold(folds))
    return float((guesses != domains).mean())


def a_distance(error: float) -> float:
    """2(1 - 2e): 0 at chance, and 2 for domains that never mix."""
    return 2 * (1 - 2 * error)
