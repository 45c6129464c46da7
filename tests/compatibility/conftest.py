import pytest

from tests.compatibility.recordings import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    """The folder of one release's recording. Its commands name files in the working directory."""
    monkeypatch.chdir(tmp_path)
    return request.param
