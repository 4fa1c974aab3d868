"""From texts and images to a state for each token."""
