"""Centrelines of airway masks."""
