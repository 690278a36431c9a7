"""What RepAir's modules share inside Slicer."""
