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


TREE_CODE, TREE_MEANING = "110726009", "Trachea and bronchus"
TREE = _entry(f"SCT^{TREE_CODE}^{TREE_MEANING}")
AIRWAY_FRAGMENT = _entry("SCT^89187006^Airway structure")
_OWN_TERMS = {
    "Trachea": "SCT^44567001^Trachea",
    "RMB": "SCT^70074004^Right main bronchus",
    "LMB": "SCT^75245000^Left main bronchus",
}


def of_bronchus(label: str) -> str:
    """Slicer's lists go no further than a bronchus and its side."""
    if label in _OWN_TERMS:
        return _entry(_OWN_TERMS[label])
    return _entry("SCT^955009^Bronchus", "SCT^7771000^Left" if label.startswith("L") else "SCT^24028007^Right")
