"""Settings of `style-metrics`."""

from pydantic import PositiveFloat, PositiveInt

from sagnet_rp.settings.base import Settings, UserPath


class StyleMetricSettings(Settings):
    """Which scores to take, with which networks."""

    artfid: bool = False
    """Add LPIPS, FID and ArtFID, and download the networks that are not given."""
    encoder: UserPath | None = None
    """vgg_normalised.pth, for the content and style distances. By default it is downloaded."""
    alexnet: UserPath | None = None
    """torchvision's AlexNet weights. Giving them adds LPIPS."""
    inception: UserPath | None = None
    """art_inception.pth. Giving it adds FID."""
    size: PositiveInt | None = None
    """Resize every picture's shorter side to this. By default they keep their sizes."""
    max_megapixels: PositiveFloat = 4.5
    """A picture that is larger, once resized, is refused."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
