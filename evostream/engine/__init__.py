"""One state for the summary, its structure, adaptation and detection, and the steps that advance it."""
