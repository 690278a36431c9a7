set(MODULE_PYTHON_SCRIPTS
  TreeTopology.py
  TreeTopologyLib/__init__.py
  TreeTopologyLib/cohort_tab.py
  TreeTopologyLib/compare_tab.py
  TreeTopologyLib/direction_tab.py
  TreeTopologyLib/job.py
  TreeTopologyLib/panel.py
  TreeTopologyLib/placement_tab.py
  TreeTopologyLib/selftest.py
  TreeTopologyLib/stage.py
  TreeTopologyLib/subject.py
  TreeTopologyLib/tab.py
  TreeTopologyLib/tables.py
  TreeTopologyLib/thickening_tab.py
  TreeTopologyLib/tree_tab.py
  )

set(MODULE_PYTHON_RESOURCES
  Resources/Icons/TreeTopology.png
  )

slicerMacroBuildScriptedModule(
  NAME TreeTopology
  SCRIPTS ${MODULE_PYTHON_SCRIPTS}
  RESOURCES ${MODULE_PYTHON_RESOURCES}
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT TreeTopology.py)
endif()
