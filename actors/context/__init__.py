"""The context loader: instruction files, commands, attachments, memories and skills."""
