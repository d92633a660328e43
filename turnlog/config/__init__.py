"""From options, files and servers to the resources of one session."""
