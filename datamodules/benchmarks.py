"""The public benchmarks, each with the data settings of its shipped recipe."""

from datamodules.domains import DomainImages


class PACS(DomainImages):
    """art_painting, cartoon, photo and sketch, with the official split. Without a `root` it is downloaded."""

    recipe = "pacs/erm"


class OfficeHome(DomainImages):
    """Art, Clipart, Product and Real World. Without a `root` it is downloaded."""

    recipe = "office_home/erm"


class VLCS(DomainImages):
    """Needs a `root`, in DomainBed's or Dassl's layout."""

    recipe = "vlcs/erm"


class TerraIncognita(DomainImages):
    """Needs a `root`, in DomainBed's layout."""

    recipe = "terra_incognita/erm"


class DomainNet(DomainImages):
    """Needs a `root`, in DomainBed's or Dassl's layout. It is too large for the cache, and streams."""

    recipe = "domain_net/erm"
