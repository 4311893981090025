"""`kernpatch record`: hear a command's launches, give them their types, and keep those that replay."""
