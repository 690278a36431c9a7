"""Build the starter atlas from the trees of the shippable data: the nine public scans, and AeroPath's mask."""

import argparse
from pathlib import Path

from repair import pipeline
from repair.analysis.job import AnalysisOptions
from repair.atlas.atlas import STARTER, write_atlas
from repair.atlas.building import build_atlas
from repair.treespace import Tree
from training.data import DATA, SET_ASIDE_SCANS, TRAINING_SCANS, scan_path

NOTE = (
    "So few subjects show how placement works, but are no population, and these clusters are not the MESA study's "
    "subtypes. The trees are model-labelled, from LIDC-IDRI, NLST, NSCLC-Radiogenomics and COVID-19-NY-SBU "
    "(The Cancer Imaging Archive) and from AeroPath's mask."
)


def real_trees(work: Path) -> list[Tree]:
    """Cases in `work` are analysed again; missing ones are made."""
    options, cases = AnalysisOptions(cavity="none", atlas=None), []
    for name in (*TRAINING_SCANS, *SET_ASIDE_SCANS):
        if (folder := work / f"{name}-builtin").is_dir():
            cases.append(pipeline.analyze(folder, options=options))
        else:
            with scan_path(name) as scan:
                cases.append(pipeline.run(scan, folder, options=options))
    cases.append(pipeline.analyze(DATA / "trees" / "AeroPath-1.nii.gz", work / "AeroPath-1", options=options))
    return [case.analysis.encoding for case in cases if case.analysis and case.analysis.encoding]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the cases, such as that of benchmarks.accuracy")
    atlas, clusters = build_atlas(real_trees(parser.parse_args().work), "Starter atlas", NOTE)
    write_atlas(atlas, STARTER)
    print(f"Clusters: {clusters.tolist()}", {key: value for key, value in atlas.about.items() if key != "log_odds"})
