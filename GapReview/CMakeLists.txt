set(MODULE_PYTHON_SCRIPTS
  GapReview.py
  GapReviewLib/__init__.py
  GapReviewLib/evidence.py
  GapReviewLib/lists.py
  GapReviewLib/overlay.py
  GapReviewLib/panel.py
  GapReviewLib/selftest.py
  GapReviewLib/worklist.py
  )

set(MODULE_PYTHON_RESOURCES
  Resources/Icons/GapReview.png
  )

slicerMacroBuildScriptedModule(
  NAME GapReview
  SCRIPTS ${MODULE_PYTHON_SCRIPTS}
  RESOURCES ${MODULE_PYTHON_RESOURCES}
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT GapReview.py)
endif()
