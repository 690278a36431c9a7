"""A stand-in for the Slicer desktop application, around the real MRML, logic and views of slicer-core."""
