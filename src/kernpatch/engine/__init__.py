"""Sources and a recipe in, a change set out. Nothing here touches the disk."""
