"""Colours that stay apart for readers with any of the three kinds of colour blindness."""

TREE, FRAGMENTS = "#6FE3E1", "#F5E94B"
CLASSES = {"airway": "#2F6BFF", "obstruction": "#F07800", "parenchyma": "#D6307F"}
DECISIONS = {"accepted": "#1FB85A", "rejected": "#2B2B2B"}
MARK = "#FFFFFF"
