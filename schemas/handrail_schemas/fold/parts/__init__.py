"""The parts of `ConversationState`. No part knows of another, and only the fold changes them."""
