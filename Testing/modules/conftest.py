import shutil
import sys

import pytest

if sys.version_info >= (3, 14):  # as for slicer-core in pyproject.toml
    pytest.skip("slicer-core needs an older Python; run these with Slicer's own, 3.12", allow_module_level=True)


@pytest.fixture(scope="session")
def application(tmp_path_factory):
    if not shutil.which("Xvfb"):
        pytest.skip("the Slicer modules are tested under Xvfb, which .ci/run installs")
    from host.user import User

    return User(tmp_path_factory.mktemp("slicer"))


@pytest.fixture
def user(application, tmp_path):
    """At an empty scene. An exception in a slot or an observer, or a word from VTK, fails the test."""
    application.notice_exceptions()
    application.keep_cases_in(tmp_path / "cases")
    yield application
    application.reset()
    assert application.take_problems() == []
