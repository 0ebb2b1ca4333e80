"""The parts of the Chat Completions adapter, `OpenAIModel`."""
