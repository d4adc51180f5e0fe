"""Plans that find out about a device: which of its features work, and its peak rates."""
