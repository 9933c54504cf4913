"""A certificate's promises in words, which the commands, the page and the model card share."""

from sagnet_rp.errors import first_few
from sagnet_rp.sites.certificate import Certificate, MissPromise, Promise
from sagnet_rp.sites.figures import ClassFigures, Estimate, Share

LIMITS = "Each promise is about the rate at the site, so a single batch may do worse. It holds by itself, not jointly."
NOT_RANDOM = "Draw them with `sagnet-rp label`, or state with `certify --random` that they are a random sample"
REASONS = {
    "unfamiliar": "are blank or noise, on which `predict` abstains",
    "met": "have a label, a copy or a group that the model has met",
    "spoilt": "belong to a draw of which some were picked to teach with",
}


def promise_in_words(certificate: Certificate, promise: Promise) -> str:
    """Return what is promised at this rate of errors, or why nothing is."""
    rate = f"{100 * promise.max_error:g}%"
    if promise.min_confidence is not None:
        return (
            f"With {100 * certificate.confidence:g}% confidence, at most {rate} of the labels that are accepted at "
            f"{certificate.site} are wrong. About {promise.coverage:.0%} of its images are accepted"
        )
    if certificate.overall is None:
        return f"The labels from {certificate.site} are no random sample, so they promise no error rate. {NOT_RANDOM}"
    images = certificate.overall.images
    groups = len(set(certificate.audit.groups))
    labels = f"{images} labels" + (f" of {groups} groups" if groups < images else "")
    advice = "The model is wrong too often, even where it is surest"
    if promise.labels_needed:
        advice = f"About {promise.labels_needed - images} more labels might do"
        advice += ", if they are of other groups" if groups < images else ""
    return f"{labels} from {certificate.site} cannot promise {rate} errors. {advice}"


def miss_promise_in_words(certificate: Certificate, promise: MissPromise) -> str:
    """Return what is promised at this rate of misses and what that costs, or why nothing is."""
    rate = f"{100 * promise.max_miss:g}%"
    name = promise.must_find
    if promise.min_log_odds is None:
        count = sum(certificate.must_find[name].has_it)
        advice = f". That takes at least {promise.labels_needed} of them" if promise.labels_needed else ""
        return f"{count} labelled images of {name} from {certificate.site} cannot promise {rate} misses{advice}"
    sentence = (
        f"With {100 * certificate.confidence:g}% confidence, at most {rate} of the images of {name} at "
        f"{certificate.site} are missed"
    )
    if not promise.false_alarms:
        return f"{sentence}. No other class has labels, so the false alarms are not known"
    share, (low, high) = promise.false_alarms.accuracy, promise.false_alarms.interval
    return f"{sentence}. That costs false alarms on {share:.0%} of the others ({low:.0%} to {high:.0%})"


def notes_on(certificate: Certificate) -> list[str]:
    """Return sentences on the baseline, and on the labels that count otherwise than one might think."""
    notes = []
    if certificate.commonest_share is not None:
        notes.append(f"Always answering {certificate.commonest_class} would score {certificate.commonest_share:.1%}.")
    if certificate.cannot_tell:
        notes.append(f"{certificate.cannot_tell} images that could not be told, or were passed over, count as wrong.")
    if certificate.dependent:
        notes.append(f"{certificate.dependent} images share a group with another, so they tell less.")
    if unlabelled := [name for name, figures in certificate.classes.items() if figures.sensitivity is None]:
        notes.append(f"Nothing is known of the classes without labels: {first_few(unlabelled, 10)}.")
    return notes + [f"Not counted: {count} that {REASONS[why]}." for why, count in certificate.left_out.items()]


def promises_in_words(certificate: Certificate) -> list[str]:
    """Return a sentence for each listed promise that holds, and one on the laxest of each kind that does not."""
    unmet = [promise for promise in certificate.promises if promise.min_confidence is None]
    held = [promise for promise in certificate.promises if promise.min_confidence is not None]
    sentences = [promise_in_words(certificate, promise) for promise in (*unmet[-1:], *held)]
    unmet_misses = [promise for promise in certificate.miss_promises if promise.min_log_odds is None]
    held_misses = [promise for promise in certificate.miss_promises if promise.min_log_odds is not None]
    sentences += [miss_promise_in_words(certificate, promise) for promise in (*unmet_misses[-1:], *held_misses)]
    return [f"{sentence}." for sentence in sentences] + ([LIMITS] if held or held_misses else [])


def class_table(certificate: Certificate) -> tuple[list[str], list[list[str]]]:
    """Return a header and a row of text for each class that has labels. Intervals stand in brackets."""

    def share(one: Share | None) -> str:
        return "-" if one is None else f"{100 * one.accuracy:.1f} {_ends(one.interval)}"

    def estimate(one: Estimate | None) -> str:
        return "-" if one is None else f"{100 * one.value:.1f} {_ends(one.interval)}"

    header = ["Class", "Found", "Sensitivity %", "Specificity %", "AUC %"]
    header += ["Positive predictive value %", "Negative predictive value %"] if certificate.class_shares else []
    rows = []
    for name, found in certificate.by_class.items():
        figures = certificate.classes.get(name, ClassFigures())
        row = [name, f"{found.right} of {found.images}", share(found), share(figures.specificity)]
        row += map(estimate, (figures.auc, figures.positive_predictive_value, figures.negative_predictive_value))
        rows.append(row[: len(header)])
    return header, rows


def _ends(interval: tuple[float, float]) -> str:
    return f"({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"
