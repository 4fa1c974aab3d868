"""Voxelwise encoding models of story listening."""
