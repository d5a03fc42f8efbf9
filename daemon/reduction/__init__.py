"""How samples become frames on the wire, and back."""
