"""Results of any size, in the containers that maps, microscopes and slides use."""

import lazy_loader

# Imported on first use, so that commands on photos do not wait for zarr and tifffile.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
