"""Shape bias and domain gap, for any model."""
