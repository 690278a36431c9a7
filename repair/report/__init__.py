"""Figures that the panels and the report share, and the report itself. It needs only what Slicer bundles."""
