"""Runs `zarrsmith bench` briefly, and reads the tables of its report."""

import csv

BRIEF = ["--positions", 2, "--repeats", 2]


class Report:
    """One run of `zarrsmith bench` into the folder `out`."""

    def __init__(self, zarrsmith, *args, out="report"):
        self.document = zarrsmith.json("bench", *args, *BRIEF, "--out", out)
        self.folder = zarrsmith.folder / out

    def rows(self, table, **wanted):
        """The rows of reads, layouts or writes whose columns hold the `wanted` texts."""
        with open(self.folder / f"{table}.csv", newline="", encoding="utf-8") as file:
            return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]

    def figures(self, table, *columns, **wanted):
        """The numbers in some columns of the one such row."""
        (row,) = self.rows(table, **wanted)
        return tuple(float(row[column]) for column in columns)
