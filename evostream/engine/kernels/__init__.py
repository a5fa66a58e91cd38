"""The engine's compiled code, and the state that it works on."""
