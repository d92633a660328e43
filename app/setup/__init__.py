"""From options, files and servers to the equipment of one session."""
