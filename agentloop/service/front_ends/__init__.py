"""Other projects' chat protocols, each an encoding of what `observers.projection` shows a customer."""
