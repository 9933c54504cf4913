"""A run's certificates, one for each site, and the one sentence on what is known of its accuracy."""

from pathlib import Path

from sagnet_rp.evaluation.intervals import exact_interval
from sagnet_rp.files.cache import content_hashes, short_hash
from sagnet_rp.files.formats import as_record, read_json
from sagnet_rp.files.progress import notice
from sagnet_rp.files.writing import write_json
from sagnet_rp.runs import migrate
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.sites.certificate import Certificate

LATEST, OTHERS, FORECAST = "certificate.json", "certificates", "auto.json"


def read_certificates(folder: RunFolder) -> list[Certificate]:
    """Return the run's certificates, the latest first. A certificate is void once the weights have changed."""
    certificates = []
    for path in (folder.path / LATEST, *sorted((folder.path / OTHERS).glob("[!.]*.json"))):
        if not path.is_file():
            continue
        certificate = _read(path)
        if [certificate.model] == content_hashes([folder.require_model()]):
            certificates.append(certificate)
        else:
            notice(f"{path} is void, since it measured other weights. Run `sagnet-rp certify` again.")
    return certificates


def read_certificate(folder: RunFolder) -> Certificate | None:
    """Return the certificate of the site that was audited last."""
    return next(iter(read_certificates(folder)), None)


def keep_certificate(folder: RunFolder, certificate: Certificate) -> None:
    """Store this as the latest certificate. It replaces only an earlier one of its own site."""
    latest = folder.path / LATEST
    if latest.is_file() and not is_same_site(earlier := _read(latest), certificate):
        write_json(folder.path / OTHERS / f"{short_hash(earlier.site)}.json", read_json(latest))
    write_json(latest, certificate.model_dump())
    for path in (folder.path / OTHERS).glob("[!.]*.json"):
        if is_same_site(_read(path), certificate):
            path.unlink()


def is_same_site(first: Certificate, second: Certificate) -> bool:
    return first.site_id == second.site_id if first.site_id and second.site_id else first.site == second.site


def _read(path: Path) -> Certificate:
    return as_record(Certificate, migrate.certificate(read_json(path)), path, "a certificate")


def outlook(folder: RunFolder, certificate: Certificate | None) -> str:
    """Return what is known of the accuracy where the model is used. Validation accuracy never stands in for it."""
    if certificate and certificate.overall and not certificate.is_source:
        return str(certificate)
    return f"{certificate} {_at_a_new_site(folder)}" if certificate else _at_a_new_site(folder)


def _at_a_new_site(folder: RunFolder) -> str:
    """Return the range over the sites that were left out, with their sampling error."""
    ends: list[float] = []
    sites = 0
    if folder.result.is_file():
        result = read_result(folder.result)
        for name, accuracy in result.target_accuracy.items():
            if result.target_roles[name] == "held out":
                ends += exact_interval(accuracy * result.target_images[name], result.target_images[name], 0.9)
                sites += 1
    if (folder.path / FORECAST).is_file() and (estimate := read_json(folder.path / FORECAST).get("estimate")):
        ends += estimate.get("interval") or estimate["by_domain"].values()
        sites += len(estimate["by_domain"])
    if not sites:
        return "The accuracy at a new site is not known. `sagnet-rp label` and `sagnet-rp certify` measure it."
    found = f"{sites} left-out sites ranged" if sites > 1 else "one left-out site scored"
    return (
        f"The accuracy at a new site is not certified: with their sampling error, {found} from {min(ends):.1%} to "
        f"{max(ends):.1%}, and another may fall below that."
    )
