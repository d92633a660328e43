"""The former home of `turnlog.project`."""
