"""One process that holds many chats, and the clients that connect to it."""
