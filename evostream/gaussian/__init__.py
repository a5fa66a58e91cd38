"""The paper's mathematics on any set of Gaussians: measure their overlap, and merge those that overlap."""

from evostream.gaussian.matrix import overlap_matrix
from evostream.gaussian.merge_pass import merge_overlapping
from evostream.gaussian.moments import merge_moments

__all__ = ["merge_moments", "merge_overlapping", "overlap_matrix"]
