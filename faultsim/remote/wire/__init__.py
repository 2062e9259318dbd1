"""Our types as the messages of the API, and back. The client and the server share these."""
