"""The host's side of images and virtualenvs."""
