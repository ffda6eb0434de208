"""DICOM as a scanner writes it, made with pydicom alone."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

NAME, BIRTH = "Müller^Zoë", "19510203"


def ct_slice(hu, position, series_uid, slope=1.0, intercept=-1024.0, **attributes):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.update(
        {
            "SpecificCharacterSet": "ISO_IR 100",
            "SOPClassUID": uid.CTImageStorage,
            "SOPInstanceUID": uid.generate_uid(),
            "Modality": "CT",
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "PatientName": NAME,
            "PatientBirthDate": BIRTH,
            "PatientID": "P1",
            "PatientPosition": "HFS",
            "StudyInstanceUID": "1.2.826.0.1.3680043.8.498.1",
            "FrameOfReferenceUID": "1.2.826.0.1.3680043.8.498.2",
            "SeriesInstanceUID": series_uid,
            "SeriesNumber": 2,
            "ImagePositionPatient": [round(float(value), 5) for value in position],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "PixelSpacing": [4, 4],
            "SliceThickness": 2,
            "RescaleSlope": slope,
            "RescaleIntercept": intercept,
            **attributes,
        }
    )
    dataset.set_pixel_data(
        np.rint((hu - intercept) / slope).astype(np.int16), "MONOCHROME2", 16, generate_instance_uid=False
    )
    return dataset


def write_series(folder, hu, heights=None, name="{}.dcm", **attributes):
    """File names run against the slices' order."""
    folder.mkdir(parents=True, exist_ok=True)
    series_uid, paths = uid.generate_uid(), []
    for number, (image, height) in enumerate(zip(hu, heights or range(0, 2 * len(hu), 2), strict=True)):
        paths.append(folder / name.format(len(hu) - number))
        ct_slice(image, (-100, -120, height), series_uid, **attributes).save_as(paths[-1], enforce_file_format=True)
    return paths
