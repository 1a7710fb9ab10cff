"""DICOM files, as scanners write them."""

import imagecodecs
import numpy as np
from pydicom import Dataset, encaps, uid

_ENCODERS = {
    uid.JPEGLosslessSV1: lambda values: imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=12),
    uid.JPEGExtended12Bit: lambda values: imagecodecs.jpeg8_encode(values, level=100, bitspersample=12),
    uid.JPEG2000Lossless: lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k", bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
}


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def save_dicom(path, values, photometric="MONOCHROME2", bits=12, syntax=None, **elements):
    dataset = item(SOPClassUID=uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(np.ascontiguousarray(values), photometric, bits)
    dataset.update(elements)
    if syntax in _ENCODERS:
        dataset.PixelData = encaps.encapsulate([_ENCODERS[syntax](values.view(np.uint16) % 2**bits)])
        dataset.file_meta.TransferSyntaxUID = syntax
    elif syntax:
        dataset.compress(syntax)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path
