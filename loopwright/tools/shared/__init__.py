"""What several toolsets use. No toolset imports another."""
