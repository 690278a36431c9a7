"""RepAirSegment's panel, and the run behind it."""
