"""Pictures of attention and of online softmax."""
