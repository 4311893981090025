"""File discovery, and the only code that writes to the user's tree."""
