"""What a project's files put before the model: instructions, commands, attachments, memories and skills."""
