"""LightningDataModules for your own Trainer, with the splits, cache and augmentation of `sagnet-rp train`."""

from datamodules.benchmarks import PACS, VLCS, DomainNet, OfficeHome, TerraIncognita
from datamodules.cue_conflict import CueConflict
from datamodules.domains import DomainImages

__all__ = ["PACS", "VLCS", "CueConflict", "DomainImages", "DomainNet", "OfficeHome", "TerraIncognita"]
