import sys

import numpy as np
import pydicom
import pytest
from pydicom import uid

from tests.data.pictures import deepened, picture
from tests.data.scans import item, save_dicom
from unshift import UnshiftError
from unshift.data.images import read_image
from unshift.data.sources import open_images

GREY = np.array(picture().convert("L"))
GREY[0, :2] = 0, 255
DEEP, HOUNSFIELD = deepened(GREY), GREY.astype(np.int16) * 2 - 200
RESCALE = {"RescaleSlope": 1, "RescaleIntercept": -1024}
WINDOW = {"WindowCenter": [55.5, 500], "WindowWidth": [511, 2000]}  # from -200 to 310, then a second view
RAMP = np.arange(256, dtype="<u2")

SCANS = {
    "8 bits": (GREY, {"bits": 8}),
    "12 bits": (DEEP, {}),
    "16 bits": (deepened(GREY, 65535), {"bits": 16}),
    "a sliver of the range, without a window": (np.uint16(GREY) + 20, {"bits": 16}),
    "an empty window": (DEEP, {"WindowCenter": None, "WindowWidth": None}),
    "white is zero": (4095 - DEEP, {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}),
    "a window": (np.uint16(HOUNSFIELD + 1024), RESCALE | WINDOW),
    "a window, and white is zero": (110 - HOUNSFIELD, {"photometric": "MONOCHROME1"} | WINDOW),
    "signed, without a window": (HOUNSFIELD, {"bits": 16}),
    "functional groups": (
        np.uint16(HOUNSFIELD + 1024),
        {
            "SharedFunctionalGroupsSequence": [item(PixelValueTransformationSequence=[item(**RESCALE)])],
            "PerFrameFunctionalGroupsSequence": [item(FrameVOILUTSequence=[item(**WINDOW)])],
        },
    ),
    "a lookup table": (
        np.uint16(GREY) * 2 + 1000,
        {"VOILUTSequence": [item(LUTDescriptor=[512, 1000, 8], LUTData=RAMP.repeat(2).tobytes())]},
    ),
    "a palette": (
        255 - GREY,
        {"photometric": "PALETTE COLOR", "bits": 8}
        | {f"{colour}PaletteColorLookupTableDescriptor": [256, 0, 16] for colour in ("Red", "Green", "Blue")}
        | {f"{colour}PaletteColorLookupTableData": (RAMP[::-1] * 257).tobytes() for colour in ("Red", "Green", "Blue")},
    ),
    "run lengths": (DEEP, {"syntax": uid.RLELossless}),
    "lossless JPEG": (HOUNSFIELD, {"syntax": uid.JPEGLosslessSV1} | WINDOW),
    "12-bit JPEG": (DEEP, {"syntax": uid.JPEGExtended12Bit}),
    "JPEG 2000": (DEEP, {"syntax": uid.JPEG2000Lossless}),
    "JPEG-LS": (DEEP, {"syntax": uid.JPEGLSLossless}),
}


@pytest.mark.parametrize("kind", SCANS)
def test_a_scan_gives_the_picture_that_a_viewer_shows(kind, tmp_path):
    values, options = SCANS[kind]
    np.testing.assert_array_equal(read_image(save_dicom(tmp_path / "a.dcm", values, **options)), np.dstack([GREY] * 3))


@pytest.mark.parametrize("space", ["RGB", "YBR_FULL"])
def test_colour(space, tmp_path):
    values = pydicom.pixels.convert_color_space(np.array(picture()), "RGB", space)
    np.testing.assert_allclose(
        read_image(save_dicom(tmp_path / "a.dcm", values, space, 8)), np.int64(picture()), atol=1
    )


def test_files_are_found_under_the_names_that_scanners_give(tmp_path):
    names = ["1.2.840.113619.2.55", "IM0001", "a.DCM"]
    for name in (*names, "DICOMDIR"):
        save_dicom(tmp_path / name, DEEP)
    assert open_images(tmp_path).files == names
    assert open_images(tmp_path / "IM0001").files == ["IM0001"]


def test_refusals_name_the_cause(tmp_path, monkeypatch):
    with pytest.raises(UnshiftError, match="stack of 2 frames"):
        read_image(save_dicom(tmp_path / "a.dcm", np.stack([DEEP, DEEP])))
    report = pydicom.dcmread(tmp_path / "a.dcm")
    del report.PixelData
    report.save_as(tmp_path / "report.dcm")
    with pytest.raises(UnshiftError, match="without a picture"):
        read_image(tmp_path / "report.dcm")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UnshiftError, match=r"a\.dcm.*'dicom' extra"):
        read_image(tmp_path / "a.dcm")
