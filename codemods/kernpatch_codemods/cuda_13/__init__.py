"""What `cuda-13` knows of the toolkit."""
