"""The names of the bronchi, and how they are grouped."""

CENTRAL = ("Trachea", "RMB", "LMB", "BI")
LOBES = {
    "RUL": ("R1", "R2", "R3"),
    "RML": ("R4", "R5"),
    "RLL": ("R6", "R7", "R8", "R9", "R10"),
    "LUL": ("L1", "L2", "L3", "L4", "L5"),
    "LLL": ("L6", "L7", "L8", "L9", "L10"),
}
SEGMENTS = tuple(segment for segments in LOBES.values() for segment in segments)
LABELS = (*CENTRAL, *LOBES, *SEGMENTS)
LOBE_OF = {name: lobe for lobe, segments in LOBES.items() for name in (lobe, *segments)}
OFTEN_ABSENT = ("R7", "L7")

_BASAL = ("superior", "medial basal", "anterior basal", "lateral basal", "posterior basal")
_SEGMENT_NAMES = {
    "R": ("apical", "posterior", "anterior", "lateral", "medial", *_BASAL),
    "L": ("apical", "posterior", "anterior", "superior lingular", "inferior lingular", *_BASAL),
}
SIDES = {"R": "right", "L": "left"}
NAMES = {
    "Trachea": "trachea",
    "RMB": "right main bronchus",
    "LMB": "left main bronchus",
    "BI": "intermediate bronchus",
    **{
        lobe: f"{SIDES[lobe[0]]} {({'U': 'upper', 'M': 'middle', 'L': 'lower'})[lobe[1]]} lobar bronchus"
        for lobe in LOBES
    },
    **{name: f"{SIDES[name[0]]} {_SEGMENT_NAMES[name[0]][int(name[1:]) - 1]} segmental bronchus" for name in SEGMENTS},
}

# A segment has the same colour in both lungs, and neighbours differ in lightness as well as in hue.
_SEGMENT_COLOURS = [
    "#E6194B",
    "#FFB000",
    "#4363D8",
    "#3CB44B",
    "#F58BD0",
    "#911EB4",
    "#9A6324",
    "#42D4F4",
    "#F2E500",
    "#00786E",
]
COLOURS = {
    **dict(zip(CENTRAL, ("#E8E2D4", "#C9C2B2", "#C9C2B2", "#A9A394"), strict=True)),
    **dict(zip(LOBES, ("#D9A8A0", "#A8C9A0", "#9FB0CC", "#D9A8A0", "#9FB0CC"), strict=True)),
    **{name: _SEGMENT_COLOURS[int(name[1:]) - 1] for name in SEGMENTS},
}


def rgb(colour: str) -> tuple[float, ...]:
    """
    >>> rgb("#FF0033")
    (1.0, 0.0, 0.2)
    """
    return tuple(byte / 255 for byte in bytes.fromhex(colour[1:]))
