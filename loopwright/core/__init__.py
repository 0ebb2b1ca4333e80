"""The engine: definitions, the one calling function, state, the journal, and the protocols that it runs on."""
