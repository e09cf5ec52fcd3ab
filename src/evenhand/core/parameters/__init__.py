"""One pydantic model per block of parameters, shared by all three layers."""
