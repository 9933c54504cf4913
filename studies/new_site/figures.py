"""Each promise of trust, measured on one domain."""

import torch

from sagnet_rp.evaluation.charts import reliability, risk_coverage

ERROR_RATES = (0.01, 0.05)
COVERAGES = (0.8, 0.5)


def trust_figures(probability, confidence, right, oddities, calibration):
    familiar = torch.tensor([oddity is None for oddity in oddities])
    shown = torch.tensor([oddity not in ("blank", "noise") for oddity in oddities])
    figures = {
        "pictures": len(right),
        "accuracy": share(right),
        "estimated_accuracy": share(shown & (confidence >= calibration.accuracy_confidence)),
        "raw_error": reliability(probability, right).error,
        "calibrated_error": reliability(confidence, right).error,
        "unknown": share(shown & ~familiar),
        "blank_or_noise": int((~shown).sum()),
    }
    accuracies = risk_coverage(confidence, right)[1]
    figures |= {f"accuracy_at_{kept}": float(accuracies[int(kept * len(right)) - 1]) for kept in COVERAGES}
    for rate in ERROR_RATES:
        accepted = familiar & (confidence >= calibration.least_confidence(rate))
        figures |= {f"coverage_for_{rate}": share(accepted), f"error_for_{rate}": share(~right[accepted])}
    return figures


def share(flags):
    return float(flags.double().mean())
