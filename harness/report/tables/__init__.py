"""What each table says, as plain text in a grid. Escaping and fitting it is the job of each output."""
