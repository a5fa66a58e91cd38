"""Stream clustering and anomaly detection with evolving Gaussians."""
