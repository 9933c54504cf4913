"""`python run.py ARGUMENTS` is `sagnet-rp sweep ARGUMENTS --keep none`, for this study's runs alone.

They all have the same features. So those are read once, and no model is written.
"""

import sys

from sagnet_rp.cli.main import main
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.training.frozen import Frozen


class Features:
    precision, known, source = "float32", {}, None

    def __get__(self, frozen, owner):
        self.source = self.source or first_features(frozen)
        return self

    def __call__(self, paths):
        if (key := tuple(paths)) not in self.known:
            self.known[key] = self.source(paths)
        return self.known[key]


first_features, Frozen.features = Frozen.features.func, Features()
Classifier.save = lambda *_, **__: None
sys.exit(main(["sweep", *sys.argv[1:], "--keep=none", "--trainer.precision=float32"]))
