"""File name suffixes of images, in lower case."""

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".gif", ".ppm", ".pgm", ".pbm", ".avif")
TIFF_SUFFIXES = (
    *(".tif", ".tiff", ".gtif", ".gtiff", ".btf", ".tf2", ".tf8"),
    *(".svs", ".ndpi", ".scn", ".bif", ".qptiff", ".lsm", ".stk"),
)
GDAL_SUFFIXES = (".jp2", ".j2k", ".vrt", ".img", ".bil", ".bsq", ".bip")
NIFTI_SUFFIXES = (".nii", ".nii.gz")
MRC_SUFFIXES = (".mrc", ".mrcs", ".rec", ".st", ".ali", ".mrc.gz", ".map", ".map.gz", ".ccp4")
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
HDF5_SUFFIXES = (".h5", ".hdf5", ".he5")

# Formats in which one file can contain several images, or one image can span several files.
MULTI_IMAGE_SUFFIXES = (*TIFF_SUFFIXES, *DICOM_SUFFIXES, *HDF5_SUFFIXES, ".zarr", ".nd2", ".lif", ".czi")
READABLE_SUFFIXES = (*PHOTO_SUFFIXES, *GDAL_SUFFIXES, *NIFTI_SUFFIXES, *MRC_SUFFIXES, *MULTI_IMAGE_SUFFIXES)

_TO_OME = "Convert it to OME-TIFF or OME-Zarr with Bio-Formats' bfconvert or bioformats2raw, or with Fiji."
_TO_NIFTI = "Convert it to NIfTI with 3D Slicer or SimpleITK."
_TO_GEOTIFF = "Convert it to GeoTIFF with gdal_translate."
_TO_PNG = "Export it as JPEG, PNG or TIFF."
# The format's name and the remedy, by suffix. `open_image` raises an InputError with both.
UNREADABLE_FORMATS = {
    suffix: (format_name, remedy)
    for suffixes, format_name, remedy in (
        (".oib .oif .oir .vsi", "an Olympus format", _TO_OME),
        (".zvi", "Zeiss's AxioVision format", _TO_OME),
        (".lei .lof .xlef", "a Leica format other than LIF and SCN", _TO_OME),
        (".ims", "the Imaris format", _TO_OME),
        (".mrxs", "the MIRAX format", _TO_OME),
        (".vms .vmu .dcimg", "a Hamamatsu format other than NDPI", _TO_OME),
        (".isyntax", "Philips' iSyntax format", "Convert it to OME-Zarr with isyntax2raw."),
        (".dm3 .dm4", "Gatan's DigitalMicrograph format", _TO_OME),
        (".emd .ser", "an electron microscope's EMD or SER format", "Export it as TIFF or MRC."),
        (".dv .r3d", "the DeltaVision format", _TO_OME),
        (".im3", "Akoya's IM3 format", _TO_OME),
        (".fits .fts", "the FITS format", _TO_OME),
        (".nrrd .nhdr", "the NRRD format", _TO_NIFTI),
        (".mha .mhd", "the MetaImage format", _TO_NIFTI),
        (".mgz .mgh .mnc", "the MGH or MINC format", _TO_NIFTI),
        (".nc .nc4 .hdf .grib .grib2 .grb", "the NetCDF, HDF4 or GRIB format", _TO_GEOTIFF),
        (".ecw .sid .ntf .nitf", "a GIS raster format", _TO_GEOTIFF),
        (".heic .heif", "the HEIC format", _TO_PNG),
        (".jxl .exr .psd .xcf", "a graphics format", _TO_PNG),
        (".dng .cr2 .cr3 .nef .arw .orf .raf .rw2", "a camera's raw format", _TO_PNG),
    )
    for suffix in suffixes.split()
}
UNREADABLE_SUFFIXES = tuple(UNREADABLE_FORMATS)
IMAGE_SUFFIXES = (*READABLE_SUFFIXES, *UNREADABLE_SUFFIXES)


def get_image_suffix(path: str) -> str:
    """Return the longest of `IMAGE_SUFFIXES` that ends `path`, such as ".nii.gz", or "" if none does."""
    lower_path = path.lower()
    return max((suffix for suffix in IMAGE_SUFFIXES if lower_path.endswith(suffix)), key=len, default="")
