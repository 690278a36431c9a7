set(MODULE_PYTHON_SCRIPTS
  RepAirSegment.py
  RepAirSegmentLib/__init__.py
  RepAirSegmentLib/options.py
  RepAirSegmentLib/panel.py
  RepAirSegmentLib/run.py
  RepAirSegmentLib/sample.py
  RepAirSegmentLib/selftest.py
  )

set(MODULE_PYTHON_RESOURCES
  Resources/Icons/RepAirPhantom.png
  Resources/Icons/RepAirSegment.png
  )

slicerMacroBuildScriptedModule(
  NAME RepAirSegment
  SCRIPTS ${MODULE_PYTHON_SCRIPTS}
  RESOURCES ${MODULE_PYTHON_RESOURCES}
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT RepAirSegment.py)
endif()
