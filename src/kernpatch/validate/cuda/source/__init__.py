"""From a file to the declarations that one kernel needs: preprocessing and cutting, on tokens."""
