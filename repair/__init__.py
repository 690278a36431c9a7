"""RepAir's engine: from one chest CT to a repaired airway tree."""

__version__ = "0.1.0"
