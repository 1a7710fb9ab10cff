"""What `unshift demo` shows: the plain and the corrected model on photos that come with our dependencies."""
