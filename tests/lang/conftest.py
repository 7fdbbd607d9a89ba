import pytest


@pytest.fixture
def ways(cuda):
    return "interpret", "cpu", cuda
