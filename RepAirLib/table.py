"""A read-only table that sorts by value, and keeps its order while the values change."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import qt


@dataclass(frozen=True)
class Column:
    """Columns with a `numberFormat` are aligned right, and sort downwards first. `None` shows as an empty cell."""

    title: str
    toolTip: str = ""
    numberFormat: str = ""


class Table:
    """Rows are known by a key. `swatches` gives a colour for cells with certain texts."""

    def __init__(
        self,
        columns: Sequence[Column],
        picked: Callable[[int], None],
        sortColumn: int,
        swatches: dict[str, str],
        downwards: bool = True,
    ) -> None:
        self._columns, self._picked = columns, picked
        self._sort = (sortColumn, downwards)
        self._icons = {text: _swatch(colour) for text, colour in swatches.items()}
        self._values: Mapping[int, Sequence[Any]] = {}
        self._texts: list[list[str]] = []
        self._selected: int | None = None
        self._quiet = self._sorted = False
        self.keys: list[int] = []

        self.widget = table = qt.QTableWidget(0, len(columns))
        table.setHorizontalHeaderLabels([column.title for column in columns])
        for index, column in enumerate(columns):
            table.horizontalHeaderItem(index).setToolTip(column.toolTip)
        table.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
        table.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
        table.setSelectionMode(qt.QAbstractItemView.SingleSelection)
        table.setShowGrid(False)
        table.setWordWrap(False)
        table.setAlternatingRowColors(True)
        table.setTabKeyNavigation(False)
        table.setIconSize(qt.QSize(10, 10))
        table.setMinimumHeight(150)
        table.verticalHeader().setVisible(False)
        table.verticalHeader().setDefaultSectionSize(table.fontMetrics().height() + 6)
        header = table.horizontalHeader()
        header.setStretchLastSection(True)
        header.setHighlightSections(False)
        header.connect("sectionClicked(int)", self._onHeader)
        table.connect("itemSelectionChanged()", self._onSelection)

    def show(self, rows: Mapping[int, Sequence[Any]], sort: bool = False) -> None:
        """Unless asked to `sort`, rows stay where they are, and a new one goes after the selected one."""
        self._values = rows
        if sort:
            (column, downwards), self._sorted = self._sort, True
            filled = [key for key in rows if rows[key][column] is not None]
            self.keys = sorted(filled, key=lambda key: rows[key][column], reverse=downwards)
            self.keys += [key for key in rows if rows[key][column] is None]
        else:
            known = set(self.keys)
            place = self.keys.index(self._selected) + 1 if self._selected in known else len(self.keys)
            new = [key for key in rows if key not in known]
            self.keys = [key for key in (*self.keys[:place], *new, *self.keys[place:]) if key in rows]
        self._fill()
        if sort:
            self.fitColumns()
        self.select(self._selected)

    def select(self, key: int | None) -> None:
        """Without calling `picked`."""
        self._selected, self._quiet = key, True
        if key is not None and key in self._values:
            self.widget.setCurrentCell(self.keys.index(key), 0)
        else:
            self.widget.clearSelection()
        self._quiet = False

    def _fill(self) -> None:
        """Only cells whose text has changed are touched, since each costs a call into Qt."""
        table, self._quiet = self.widget, True
        wanted = [
            [
                "" if value is None else format(value, column.numberFormat)
                for value, column in zip(self._values[key], self._columns, strict=True)
            ]
            for key in self.keys
        ]
        # Rows come and go at one place at a time, so the rows after it need not be written again.
        rows = zip(self._texts, wanted, strict=False)
        place = next(
            (row for row, (old, new) in enumerate(rows) if old[0] != new[0]), min(len(self._texts), len(wanted))
        )
        while len(self._texts) > len(wanted):
            table.removeRow(place)
            del self._texts[place]
        while len(self._texts) < len(wanted):
            table.insertRow(place)
            self._texts.insert(place, [""] * len(self._columns))
        for row, (old, new) in enumerate(zip(self._texts, wanted, strict=True)):
            for index, text in enumerate(new if old != new else []):
                if text != old[index]:
                    item = qt.QTableWidgetItem(text)
                    if self._columns[index].numberFormat:
                        item.setTextAlignment(qt.Qt.AlignRight | qt.Qt.AlignVCenter)
                    if text in self._icons:
                        item.setIcon(self._icons[text])
                    table.setItem(row, index, item)
        self._texts, self._quiet = wanted, False

    def fitColumns(self) -> None:
        """Qt's own fit reserves room for a sort arrow in every title, which a narrow panel cannot spare."""
        metrics, (sorted_, downwards) = self.widget.fontMetrics(), self._sort
        for index, column in enumerate(self._columns):
            title = column.title + ("▴▾"[downwards] if index == sorted_ and self._sorted else "")
            self.widget.horizontalHeaderItem(index).setText(title)
            texts = {*title.split("\n"), *(row[index] for row in self._texts)}
            widest = max(metrics.horizontalAdvance(text) + 16 * (text in self._icons) for text in texts)
            self.widget.setColumnWidth(index, widest + 11)

    def _onHeader(self, column: int) -> None:
        again = column == self._sort[0]
        self._sort = (column, not self._sort[1] if again else bool(self._columns[column].numberFormat))
        self.show(self._values, sort=True)

    def _onSelection(self) -> None:
        row = self.widget.currentRow()
        if not self._quiet and 0 <= row < len(self.keys):
            self._selected = self.keys[row]
            self._picked(self.keys[row])


def _swatch(colour: str) -> qt.QIcon:
    pixmap = qt.QPixmap(10, 10)
    pixmap.fill(qt.QColor(colour))
    return qt.QIcon(pixmap)
