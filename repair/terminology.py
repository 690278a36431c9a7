"""SNOMED CT terms for segments, in the form of Slicer's TerminologyEntry tag."""


def _entry(term: str, modifier: str = "^^") -> str:
    return "~".join(
        [
            "Segmentation category and type - DICOM master list",
            "SCT^123037004^Anatomical Structure",
            term,
            modifier,
            "Anatomic codes - DICOM master list",
            "^^",
            "^^",
        ]
    )


TREE = _entry("SCT^110726009^Trachea and bronchus")
AIRWAY_FRAGMENT = _entry("SCT^89187006^Airway structure")
