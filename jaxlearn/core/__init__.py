"""The protocols, and the small pieces that learners, environments and measures share."""
