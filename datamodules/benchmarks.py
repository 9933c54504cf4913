"""The public benchmarks."""

from datamodules.domains import DomainImages


class PACS(DomainImages):
    """art_painting, cartoon, photo and sketch, with the official split. Without a `root` it is downloaded."""

    benchmark = "pacs"


class OfficeHome(DomainImages):
    """Art, Clipart, Product and Real World. Without a `root` it is downloaded."""

    benchmark = "office_home"


class VLCS(DomainImages):
    """Needs a `root`, in DomainBed's or Dassl's layout."""

    benchmark = "vlcs"


class TerraIncognita(DomainImages):
    """Needs a `root`, in DomainBed's layout."""

    benchmark = "terra_incognita"


class DomainNet(DomainImages):
    """Needs a `root`, in DomainBed's or Dassl's layout. It is too large for the cache, and streams."""

    benchmark = "domain_net"
