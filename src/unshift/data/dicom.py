"""DICOM files as a viewer first shows them, by the display pipeline of DICOM's part 3, C.11."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from unshift.data.image_limits import check_single, check_size
from unshift.data.pixels import DeepImage
from unshift.errors import import_extra

HEADER_BYTES = 132

Dataset = Any  # pydicom's, which is an extra


def has_signature(start: bytes) -> bool:
    return start[128:HEADER_BYTES] == b"DICM"


def is_dicom(start: bytes) -> bool:
    """Old files lack the signature, and open with an element of group 2 or 8."""
    return has_signature(start) or start.startswith((b"\2\0", b"\x08\0"))


def read_dicom(file: IO[bytes]) -> DeepImage:
    dataset = import_extra("pydicom", "dicom").dcmread(file, force=True)
    if "Rows" not in dataset or not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
        raise ValueError("it is a DICOM file without a picture")
    check_size(dataset.Columns, dataset.Rows)
    check_single(int(dataset.get("NumberOfFrames") or 1), "frames")
    values = _stored_values(dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        from pydicom.pixels import apply_color_lut

        colours = apply_color_lut(values, dataset)[..., :3]
        return DeepImage(colours, declared_max=2 ** dataset.RedPaletteColorLookupTableDescriptor[2] - 1)
    if values.ndim == 3:
        return DeepImage(values, declared_max=2**dataset.BitsStored - 1)
    shown, white = _grey_levels(values, dataset)
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    return DeepImage(shown[..., None], white_is_zero=inverted, declared_max=white)


def _stored_values(dataset: Dataset) -> NDArray:
    """Grey, palette indices or RGB. For some compressions pydicom needs plugins, and imagecodecs is here already."""
    from imagecodecs import jpeg_decode, jpegls_decode
    from pydicom import encaps, pixels, uid

    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes):
        return dataset.pixel_array
    frame = encaps.get_frame(dataset.PixelData, 0, number_of_frames=1)
    if syntax in uid.JPEGLSTransferSyntaxes:
        values = jpegls_decode(frame)
    else:
        as_stored = "RGB" if dataset.SamplesPerPixel == 3 else None
        values = jpeg_decode(frame, colorspace=as_stored, outcolorspace=as_stored)
    if dataset.PhotometricInterpretation.startswith("YBR"):
        return pixels.convert_color_space(values, "YBR_FULL", "RGB")
    if dataset.PixelRepresentation:
        sign = 2 ** (dataset.BitsStored - 1)
        return (values.astype(np.int32) + sign) % (2 * sign) - sign
    return values


def _grey_levels(stored: NDArray, dataset: Dataset) -> tuple[NDArray, float]:
    """The values to show, and white in them."""
    from pydicom import Dataset, pixels

    modality = _for_the_frame(dataset, "PixelValueTransformationSequence")
    view = _for_the_frame(dataset, "FrameVOILUTSequence")
    is_rescaled = modality.get("RescaleSlope") not in (None, 1) or modality.get("RescaleIntercept") not in (None, 0)
    is_mapped = is_rescaled or bool(modality.get("ModalityLUTSequence"))
    values = pixels.apply_modality_lut(stored, modality) if is_mapped else stored

    if view.get("VOILUTSequence"):
        table = view.VOILUTSequence[0]
        entries, first, bits = table.LUTDescriptor
        table.LUTDescriptor = [entries, first, 16]  # pydicom holds the indices in the entries' type
        view.file_meta = dataset.file_meta
        return pixels.apply_voi(np.rint(values).astype(np.int64), view), 2**bits - 1
    if view.get("WindowCenter") is not None and view.get("WindowWidth"):
        screen = Dataset()  # pydicom takes the range of its result from these
        screen.PhotometricInterpretation, screen.BitsStored, screen.PixelRepresentation = "MONOCHROME2", 8, 0
        screen.WindowCenter, screen.WindowWidth = view.WindowCenter, view.WindowWidth
        screen.VOILUTFunction = view.get("VOILUTFunction") or "LINEAR"
        return pixels.apply_windowing(values, screen), 255
    if values.dtype.kind == "u" and not is_mapped:
        white = 2**dataset.BitsStored - 1
        if white <= 255 or 4 * int(values.max()) > white:
            return values, white
    # Without a window, counts and Hounsfield units would show as black or flat grey, so viewers stretch them.
    levels = values.astype(np.float64) - values.min()
    return levels, levels.max() or 1


def _for_the_frame(dataset: Dataset, sequence: str) -> Dataset:
    """Enhanced files keep a frame's settings in functional groups, and others at their top."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if dataset.get(groups) and (found := dataset.get(groups)[0].get(sequence)):
            return found[0]
    return dataset
