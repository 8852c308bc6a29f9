from .layers import Layer as Layer
from .tiff import read_tiff_stamp as read_tiff_stamp
from .tiff import write_tiff as write_tiff
from .volumes import encode_mrc as encode_mrc
from .volumes import encode_nifti as encode_nifti
from .zarr import write_zarr as write_zarr
from .zarr_publishing import read_zarr_stamp as read_zarr_stamp
