"""Components, clusters and their ids, and how they are followed as they move."""
