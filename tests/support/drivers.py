import pytest

once = pytest.mark.parametrize("driver", ["sync"], indirect=True)
"""For a test in tests/client that drives asyncio itself, or in which the driver plays no part."""
