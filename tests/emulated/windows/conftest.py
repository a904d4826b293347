import shutil

import pytest
import wine


@pytest.fixture(scope="session", autouse=True)
def machine():
    try:
        wine.start()
        yield
    finally:
        wine.server("--kill")


@pytest.fixture(scope="module")
def folder(request):
    path = wine.HOME / "Documents and más" / request.module.__name__
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    return path
