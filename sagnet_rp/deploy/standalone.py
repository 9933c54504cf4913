"""Label images with the model in this folder. It needs only onnxruntime, numpy and pillow.

    python predict.py IMAGE_OR_FOLDER... [--max-error 0.05 | --max-miss 0.05] > labels.csv

From Python, `Model().predict(paths, max_error=0.05)` returns a dict for each image.
"""

import argparse
import csv
import io
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps

COLUMNS = ["path", "label", "confidence", "unfamiliar", "abstained"]


class Model:
    def __init__(self, folder: Path | str = Path(__file__).parent) -> None:
        self.config = json.loads(Path(folder, "config.json").read_text(encoding="utf-8"))
        self.session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), providers=["CPUExecutionProvider"])
        self.classes, self.recipe = self.config["label_names"], self.config["pretrained_cfg"]
        self.calibration = self.config.get("calibration", {})
        self.certificate = self.config.get("certificate", {})

    def predict(
        self, paths: Sequence[Path | str], max_error: float | None = None, max_miss: float | None = None
    ) -> list[dict[str, Any]]:
        """Return each image's label. Raise a ValueError if the certificate cannot promise the rate for these images."""
        if max_error is not None and max_miss is not None:
            raise ValueError("a certificate makes one promise at a time")
        promise = self._promise("promises", "max_error", "min_confidence", max_error)
        miss = self._promise("miss_promises", "max_miss", "min_log_odds", max_miss)
        temperature = (self.certificate or self.calibration).get("temperature", 1.0)
        rows, seen = [], []
        for path in paths:
            pixels = self.pixels(path)
            images = ((pixels / 255 - self.recipe["mean"]) / self.recipe["std"]).transpose(2, 0, 1)[None]
            logits, features = (out[0].astype(float) for out in self.session.run(None, {"images": images.astype("f4")}))
            number = int(logits.argmax())
            if miss:
                sought = self.classes.index(miss["must_find"])
                if logits[sought] - np.logaddexp.reduce(np.delete(logits, sought)) >= miss["min_log_odds"]:
                    number = sought
            confidence = math.exp(logits[number] / temperature - np.logaddexp.reduce(logits / temperature))
            unfamiliar = self._blank_or_noise(pixels)
            if not unfamiliar:
                seen.append(features)
                unfamiliar = "foreign" if self._is_foreign(features) else ""
            abstained = bool(promise or miss) and (bool(unfamiliar) or confidence < promise.get("min_confidence", 0))
            rows.append(dict(zip(COLUMNS, [str(path), self.classes[number], confidence, unfamiliar, abstained])))  # noqa: B905
        if seen and (promise or miss):
            self._require_same_site(np.stack(seen), any_mix=bool(miss))
        return rows

    def pixels(self, path: Path | str) -> np.ndarray:
        """Return the image as the model was shown its own: upright sRGB over white, resized, as `(size, size, 3)`."""
        with Image.open(path) as file:
            is_cut = ";16" in str(file.tile) and not file.mode.startswith("I")
            if is_cut and self.config["value_range"]:
                raise ValueError(f"{path}: Pillow cuts colour images to 8 bits, so scale this one to 8 bits first")
            image = ImageOps.exif_transpose(file)
            profile = file.info.get("icc_profile")
        if image.mode == "F" or image.mode.startswith("I"):
            black, white = self.config["value_range"] or (0, 1 if image.mode == "F" else 65535)
            values = (np.asarray(image, np.float32) - black) * (255 / (white - black))
            image = Image.fromarray(np.rint(values.clip(0, 255)).astype(np.uint8))
        alpha = image.convert("RGBA").getchannel("A")
        image = image.convert({"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB"))
        if profile and profile[16:20] == {"L": b"GRAY", "CMYK": b"CMYK", "RGB": b"RGB "}[image.mode]:
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        image = Image.composite(image.convert("RGB"), Image.new("RGB", image.size, "white"), alpha)

        size = self.recipe["input_size"][1]
        width, height = (side * int(size / self.recipe["crop_pct"]) // min(image.size) for side in image.size)
        if self.recipe["crop_mode"] == "squash":
            width = height = size
        left = round((width - size) / 2)
        top = round((height - size) / 2)
        image = image.resize((width, height), Image.Resampling[self.recipe["interpolation"].upper()])
        return np.asarray(image.crop((left, top, left + size, top + size)), np.float32)

    def _promise(self, kind: str, rate: str, threshold: str, asked: float | None) -> dict[str, Any]:
        """Return the laxest of the listed promises that keeps this rate, or an empty one if none is asked for."""
        held = [promise for promise in self.certificate.get(kind, []) if promise[threshold] is not None]
        if asked is None:
            return {}
        if enough := [promise for promise in held if promise[rate] <= asked]:
            return max(enough, key=lambda promise: promise[rate])
        raise ValueError(f"no certificate promises a {rate} of {asked}; it has {[one[rate] for one in held] or 'none'}")

    def _blank_or_noise(self, pixels: np.ndarray) -> str:
        """Return blank for a flat frame, and noise if the neighbours in a grid of mean colours hardly correlate."""
        contrast = pixels.std((0, 1), ddof=1).max()
        width = max(1, round(len(pixels) / 16))
        spans = [slice(n * width, (n + 1) * width) for n in range(len(pixels) // width)]
        cells = np.array([[pixels[down, across].mean((0, 1)) for across in spans] for down in spans])
        cells -= cells.mean((0, 1))
        pairs = (cells[1:] * cells[:-1]).mean() + (cells[:, 1:] * cells[:, :-1]).mean()
        coherence = abs(pairs) / max(2 * np.square(cells).mean(), 1e-9)
        if contrast < (self.calibration.get("blank_contrast") or 0):
            return "blank"
        return "noise" if contrast >= 2 and coherence < (self.calibration.get("noise_coherence") or 0) else ""

    def _from_nearest_centre(self, features: np.ndarray) -> np.ndarray:
        offsets = features - np.array(self.certificate["clusters"]["centres"])
        return offsets[np.square(offsets / self.certificate["clusters"]["deviations"]).sum(1).argmin()]

    def _is_foreign(self, features: np.ndarray) -> bool:
        if not (clusters := self.certificate.get("clusters")):
            return False
        return np.square(self._from_nearest_centre(features) / clusters["deviations"]).mean() > clusters["reach"] ** 2

    def _require_same_site(self, features: np.ndarray, any_mix: bool) -> None:
        """Refuse images whose mean features lie clearly further from the audited ones' than chance explains."""
        audited = self.certificate["appearance"]
        if any_mix and self.certificate["clusters"]:
            audited = self.certificate["residuals"]
            features = np.stack([*map(self._from_nearest_centre, features)])
        noise = 1 / audited["images"] + 1 / len(features)
        excess = np.square(features.mean(0) - audited["mean"]).sum() - noise * audited["variance"]
        if excess > max(0.05 * audited["variance"], 5 * noise * audited["chance"]):
            raise ValueError(f"these images differ clearly from those audited at {self.certificate['site']}")
        if len(features) < 30:
            print(f"These are too few images to check that they come from {self.certificate['site']}.", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+", help="Images, or folders of them.")
    parser.add_argument("--max-error", type=float, help="Abstain so that at most this share of the rest is wrong.")
    parser.add_argument("--max-miss", type=float, help="Miss at most this share of the class that must be found.")
    args = parser.parse_args()
    files = []
    for path in args.paths:
        found = sorted(one for one in path.rglob("[!.]*") if one.suffix.lower() in Image.registered_extensions())
        files += found if path.is_dir() and found else [path]
    try:
        rows = Model().predict(files, args.max_error, args.max_miss)
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in rows:  # a spreadsheet would run text that starts like a formula
        writer.writerow(f"'{cell}" if str(cell).startswith(tuple("=+-@\t\r")) else cell for cell in row.values())


if __name__ == "__main__":
    main()
