import pytest
from emulated.vulkan import lavapipe


@pytest.fixture(scope="module", autouse=True)
def software_device():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in lavapipe.environment().items():
            patch.setenv(name, value)
        yield
