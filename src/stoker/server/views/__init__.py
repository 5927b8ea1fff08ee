"""The engine's objects as the API shows them."""
