"""From a user's own log to a judged, saved and applied policy."""
