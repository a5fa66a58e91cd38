"""The River estimators, and what stands between users' samples and the engine's arrays."""
