"""The one way in which every command writes: whole or not at all, over nothing but its own work, and in private."""
