"""`encode`: from a lab's own files to voxel scores, brain maps and a saved model."""
