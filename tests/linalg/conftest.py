import pytest


@pytest.fixture(autouse=True)
def _promote_as_in_an_operation(standard_promotion):
    """These tests call `linalg` directly, where a public operation would have entered standard promotion."""
