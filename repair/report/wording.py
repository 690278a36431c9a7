"""Measures by the names that people know them by."""

# A key of metrics.json: its name, and how its value is shown.
MEASURES = {
    "tree_length_mm": ("Tree length", "{:,.0f} mm"),
    "tree_length_before_repair_mm": ("Tree length before repair", "{:,.0f} mm"),
    "branch_count": ("Total airway count", "{}"),
    "branch_count_before_repair": ("Airway count before repair", "{}"),
    "branch_point_count": ("Branch points", "{}"),
    "lumen_volume_ml": ("Lumen volume", "{:.1f} mL"),
    "pi10_mm": ("Pi10", "{:.2f} mm"),
    "lung_volume_ml": ("Lung volume", "{:,.0f} mL"),
    "emphysema_share": ("Lung below -950 HU", "{:.1%}"),
    "upwards_complexity": ("Upwards complexity", "{}"),
    "branch_proximity_mm": ("Branch-to-branch proximity", "{:.1f} mm"),
}

# Thick slices hide thin airways and blur walls and small pockets of air. The volumes stand.
NEED_THIN_SLICES = MEASURES.keys() - {"lumen_volume_ml", "lung_volume_ml"}


def titled(key: str) -> str:
    """For an axis of plain numbers.

    >>> titled("tree_length_mm"), titled("branch_count"), titled("emphysema_share")
    ('Tree length, mm', 'Total airway count', 'Lung below -950 HU, share')
    """
    name, form = MEASURES[key]
    unit = "share" if "%" in form else form.partition(" ")[2]
    return f"{name}, {unit}" if unit else name


def shown(key: str, value: float | None) -> str:
    """
    >>> shown("emphysema_share", 0.0123), shown("pi10_mm", None)
    ('1.2%', 'not measured')
    """
    return "not measured" if value is None else MEASURES[key][1].format(value)
