"""A tour that needs no key. Only the model is scripted: the engine, its tools and the crash are real."""
