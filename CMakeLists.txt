cmake_minimum_required(VERSION 3.20.6...3.28 FATAL_ERROR)

project(RepAir)

# The three addresses are files of this repository. The Extensions Index needs them as public URLs.
set(EXTENSION_HOMEPAGE "README.md")
set(EXTENSION_ICONURL "Resources/RepAir.png")
set(EXTENSION_SCREENSHOTURLS "docs/review.png")
set(EXTENSION_CONTRIBUTORS "RepAir contributors")
set(EXTENSION_DESCRIPTION "Segments the airways in a chest CT, and lets you check each repair of a gap against the image.")
set(EXTENSION_DEPENDS PyTorch)
set(EXTENSION_LICENSE_FILE ${CMAKE_CURRENT_SOURCE_DIR}/LICENSE)
set(EXTENSION_README_FILE ${CMAKE_CURRENT_SOURCE_DIR}/README.md)

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(RepAirSegment)
add_subdirectory(GapReview)
add_subdirectory(TreeTopology)

# The engine and the shared library are installed beside the modules.
set(LIBRARY_SCRIPTS
  RepAirLib/__init__.py
  RepAirLib/background.py
  RepAirLib/canvas.py
  RepAirLib/case.py
  RepAirLib/cases.py
  RepAirLib/colours.py
  RepAirLib/drawing.py
  RepAirLib/exporter.py
  RepAirLib/installer.py
  RepAirLib/keys.py
  RepAirLib/module.py
  RepAirLib/nodes.py
  RepAirLib/segments.py
  RepAirLib/settings.py
  RepAirLib/table.py
  RepAirLib/views.py
  RepAirLib/widgets.py
  RepAirLib/worker.py
  repair/__init__.py
  repair/__main__.py
  repair/analysis/__init__.py
  repair/analysis/comparison.py
  repair/analysis/compute.py
  repair/analysis/job.py
  repair/atlas/__init__.py
  repair/atlas/atlas.py
  repair/atlas/building.py
  repair/atlas/clustering.py
  repair/atlas/placement.py
  repair/atlas/placing.py
  repair/atlas/registration.py
  repair/atlas/scaling.py
  repair/case.py
  repair/cli.py
  repair/cohort/__init__.py
  repair/cohort/batch.py
  repair/cohort/clinical.py
  repair/cohort/figures.py
  repair/cohort/finding.py
  repair/cohort/job.py
  repair/cohort/manifest.py
  repair/cohort/members.py
  repair/cohort/naming.py
  repair/cohort/page.py
  repair/cohort/pairing.py
  repair/cohort/scores.py
  repair/cohort/shapes.py
  repair/cohort/spreadsheet.py
  repair/cohort/statistics.py
  repair/cohort/study.py
  repair/cohort/tables.py
  repair/cohort/workers.py
  repair/commands.py
  repair/compiled.py
  repair/errors.py
  repair/evaluation.py
  repair/export/__init__.py
  repair/export/dicom_seg.py
  repair/export/job.py
  repair/export/models.py
  repair/gaps/__init__.py
  repair/gaps/anatomy.py
  repair/gaps/assembly.py
  repair/gaps/bridges.py
  repair/gaps/calibre.py
  repair/gaps/candidates.py
  repair/gaps/cavities.py
  repair/gaps/channels.py
  repair/gaps/classifier.py
  repair/gaps/clutter.py
  repair/gaps/corners.py
  repair/gaps/edits.py
  repair/gaps/gullet.py
  repair/gaps/leaks.py
  repair/gaps/link.py
  repair/gaps/orphans.py
  repair/gaps/pieces.py
  repair/gaps/plugs.py
  repair/gaps/proposal.py
  repair/gaps/routes.py
  repair/gaps/sampler.py
  repair/gaps/threads.py
  repair/gaps/tracking.py
  repair/imaging/__init__.py
  repair/imaging/balls.py
  repair/imaging/bowel.py
  repair/imaging/chest.py
  repair/imaging/columns.py
  repair/imaging/curves.py
  repair/imaging/dicom.py
  repair/imaging/files.py
  repair/imaging/limits.py
  repair/imaging/lungs.py
  repair/imaging/masks.py
  repair/imaging/morphology.py
  repair/imaging/nifti.py
  repair/imaging/pleura.py
  repair/imaging/posture.py
  repair/imaging/surface.py
  repair/imaging/trachea.py
  repair/imaging/volume.py
  repair/imaging/voxels.py
  repair/parallel.py
  repair/phantom.py
  repair/pipeline.py
  repair/progress.py
  repair/replacing.py
  repair/report/__init__.py
  repair/report/axes.py
  repair/report/markup.py
  repair/report/page.py
  repair/report/pen.py
  repair/report/plots.py
  repair/report/tree_plot.py
  repair/report/wording.py
  repair/results.py
  repair/review/__init__.py
  repair/review/drawing.py
  repair/review/evidence.py
  repair/review/findings.py
  repair/review/session.py
  repair/review/store.py
  repair/segment/__init__.py
  repair/segment/catalog.py
  repair/segment/checkpoint.py
  repair/segment/decoder.py
  repair/segment/grid.py
  repair/segment/hardware.py
  repair/segment/lanes.py
  repair/segment/model.py
  repair/segment/resample.py
  repair/segment/runner.py
  repair/segment/sharpening.py
  repair/segment/windows.py
  repair/segment/winograd.py
  repair/tables.py
  repair/terminology.py
  repair/topology/__init__.py
  repair/topology/barcodes.py
  repair/topology/bars.py
  repair/topology/distances.py
  repair/topology/matching.py
  repair/train/__init__.py
  repair/train/classifier.py
  repair/train/damage.py
  repair/train/dataset.py
  repair/train/gap_samples.py
  repair/train/job.py
  repair/train/mistakes.py
  repair/train/network.py
  repair/train/scanners.py
  repair/train/subject.py
  repair/tree/__init__.py
  repair/tree/airway_tree.py
  repair/tree/anatomy.py
  repair/tree/carina.py
  repair/tree/centerlines.py
  repair/tree/corrections.py
  repair/tree/ct_measures.py
  repair/tree/fit.py
  repair/tree/labels.py
  repair/tree/lung_labels.py
  repair/tree/measures.py
  repair/tree/orientation.py
  repair/tree/partings.py
  repair/tree/pose.py
  repair/tree/priors.py
  repair/tree/skeleton.py
  repair/tree/walls.py
  repair/treespace/__init__.py
  repair/treespace/encoding.py
  repair/treespace/geodesics.py
  repair/treespace/kernels.py
  repair/treespace/mean.py
  repair/treespace/tree.py
  )

set(LIBRARY_RESOURCES
  pyproject.toml
  repair/assets/airways/dataset.json
  repair/assets/airways/fold_all/checkpoint_final.pth
  repair/assets/airways/plans.json
  repair/assets/gap_classifier.pt
  repair/assets/starter-atlas.npz
  )

ctkMacroCompilePythonScript(
  TARGET_NAME RepAirLibraries
  SCRIPTS "${LIBRARY_SCRIPTS}"
  RESOURCES "${LIBRARY_RESOURCES}"
  DESTINATION_DIR ${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}
  INSTALL_DIR ${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}
  NO_INSTALL_SUBDIR
  )

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
