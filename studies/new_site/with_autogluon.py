"""`python with_autogluon.py DATASET SITE...` adds a line to `results.jsonl` for each site. It needs only AutoGluon."""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas
from autogluon.multimodal import MultiModalPredictor

SECONDS = 18 * 60  # on one core, as `auto` has
PRESET = "medium_quality"

if __name__ == "__main__":
    root = Path(sys.argv[1]).absolute()
    rows = [(str(path), path.parts[-2], path.parts[-3]) for path in sorted(root.glob("*/*/*"))]
    images = pandas.DataFrame(rows, columns=["image", "label", "site"])
    for site in sys.argv[2:]:
        target = images[images.site == site]
        with TemporaryDirectory() as folder:
            started = time.monotonic()
            predictor = MultiModalPredictor(
                label="label", eval_metric="balanced_accuracy", path=f"{folder}/run", verbosity=0
            )
            sources = images[images.site != site][["image", "label"]]
            workers = {"env.num_workers": 0, "env.num_workers_inference": 0}
            predictor.fit(sources, presets=PRESET, time_limit=SECONDS, hyperparameters=workers)
            seconds = round(time.monotonic() - started)
            right = predictor.predict(target[["image"]]).astype(str) == target.label
        plain = {"accuracy": right.mean(), "balanced": right.groupby(target.label).mean().mean()}
        line = {"model": "autogluon", "dataset": root.name, "site": site, "seconds": seconds, "plain": plain}
        with Path(__file__).with_name("results.jsonl").open("a") as results:
            print(json.dumps(line), file=results)
