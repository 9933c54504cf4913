"""Write studies/style/distances.csv, and print the decoder's tables in README.md.

python -m studies.style.distances runs/decoder
"""

from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from sagnet_rp.files.progress import track
from sagnet_rp.files.writing import write_csv
from sagnet_rp.rp import kurtosis
from sagnet_rp.stylization.metrics import Summary, distances
from studies.style import inputs
from studies.style.variants import VARIANTS, Variants

SCORES = ("content", "structure", "style", "gram")


def print_table(scores: np.ndarray) -> None:
    """`scores` is (pairs, variants, SCORES). In brackets: the pairs that beat the same method without RP."""
    names = list(VARIANTS)
    print(f"| | {' | '.join(SCORES)} |\n|---|{'---:|' * len(SCORES)}")
    for column, name in enumerate(names):
        plain = names.index("EFDM" if name.startswith("EFDM") else "AdaIN")
        means, wins = scores[:, column].mean(0), (scores[:, column] < scores[:, plain]).sum(0)
        cells = (
            f"{mean:.2f}" + (f" ({won})" if column != plain else "") for mean, won in zip(means, wins, strict=True)
        )
        print(f"| {name} | {' | '.join(cells)} |")


@torch.no_grad()
def main() -> None:
    variants, rows = Variants(inputs.weights(__doc__)), []

    def summary(image: Image.Image) -> Summary:
        stylizer = variants.stylizer
        return Summary.of(variants.base.encoder(stylizer.read_content(image).to(stylizer.loaded.device)))

    def prepared(images: inputs.Images) -> list[tuple]:
        return [(name, variants.encode(image), summary(image)) for name, image in images.items()]

    contents = prepared(inputs.contents())
    for kind, styles in [("dense", prepared(inputs.dense_styles())), ("sparse", prepared(inputs.sparse_styles()))]:
        scores = []
        for content, style in track(list(product(contents, styles)), kind):
            for name in VARIANTS:
                found = distances(summary(variants.render(name, content[1], style[1])), content[2], style[2])
                scores.append([found[score] for score in SCORES])
                rows.append([content[0], style[0], kind, name, *(round(value, 4) for value in scores[-1])])
        print(f"\n{kind}; kurtosis:", *(f"{name} {kurtosis(x.features).nanmedian():.1f}" for name, x, _ in styles))
        print_table(np.reshape(scores, (-1, len(VARIANTS), len(SCORES))))
    write_csv(Path(__file__).with_suffix(".csv"), ["content_image", "style_image", "kind", "variant", *SCORES], rows)


if __name__ == "__main__":
    main()
