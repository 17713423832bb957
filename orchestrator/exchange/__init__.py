"""Results on their way into and out of the store: other people's files, and ours."""
