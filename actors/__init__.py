"""The actors: one for each live session, and one for each kind of work that its intents ask for."""
