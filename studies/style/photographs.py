"""The photographs that ship with scikit-image and scikit-learn. docs/credits.md credits them."""

from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_image

from studies.style.inputs import Images


def photographs() -> Images:
    arrays = {
        "china": load_sample_image("china.jpg"),
        "coffee": data.coffee(),
        "astronaut": data.astronaut(),
        "flower": load_sample_image("flower.jpg"),
        "chelsea": data.chelsea(),
        "rocket": data.rocket(),
    }
    return {name: Image.fromarray(array) for name, array in arrays.items()}
