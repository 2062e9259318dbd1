"""An accelerator as plain data: its array, the gates of its MAC, and its activation buffer."""
