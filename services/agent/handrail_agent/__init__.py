"""The agent service, which turns a history into a prompt and a reply into an action. Private."""
